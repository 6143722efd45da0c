<?xml version="1.0" encoding="UTF-8"?>
<!-- For a process that publishes clouds over Fast DDS, whose own shared-memory segment is smaller than one cloud.
     It only adds a larger segment; discovery and the network transports stay as they are. -->
<profiles xmlns="http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles">
  <transport_descriptors>
    <transport_descriptor>
      <transport_id>cloud_memory</transport_id>
      <type>SHM</type>
      <segment_size>33554432</segment_size>
    </transport_descriptor>
  </transport_descriptors>
  <participant profile_name="clouds" is_default_profile="true">
    <rtps>
      <userTransports>
        <transport_id>cloud_memory</transport_id>
      </userTransports>
    </rtps>
  </participant>
</profiles>

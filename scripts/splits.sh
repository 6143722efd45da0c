# Which real drives serve what. KITTI is split by log, nuScenes by scene. Everything else is for training.
kitti() { printf '2011_09_26_drive_%s_sync ' "$@"; }
read -ra test_drives <<<"$(kitti 0001 0022 0056 0059 0064 0095 0106) 2011_09_29_drive_0071_sync 2011_09_28_drive_0106_sync scene-0061 scene-0103"
read -ra calibration_drives <<<"$(kitti 0013 0014 0020 0036 0051 0070)"

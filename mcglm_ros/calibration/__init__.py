"""The aleatoric part of the covariance, and recalibration on labelled frames."""

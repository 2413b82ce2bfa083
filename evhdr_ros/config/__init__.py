"""The typed definition of every setting. It yields ROS parameters, CLI options and validation."""

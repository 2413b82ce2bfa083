"""The ROS 2 node and the player. This is the only directory that imports rclpy."""

"""Serialized ROS messages, parsed and built without ROS."""

"""Files that hold topics of messages: PX4 ULog, ROS bags and MCAP."""

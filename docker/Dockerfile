# Desktop, ROS 2 Jazzy. This file has never been built.
# docker build -f docker/Dockerfile -t evhdr . && docker run --rm --gpus all --net host --ipc host -v evhdr:/cache evhdr
FROM ros:jazzy-ros-base
RUN apt-get update && apt-get install -y --no-install-recommends python3-venv && rm -rf /var/lib/apt/lists/*
COPY . /workspace/src/evhdr_ros
WORKDIR /workspace
RUN python3 -m venv --system-site-packages /venv && /venv/bin/pip install --no-cache-dir ./src/evhdr_ros tensorrt
RUN . /opt/ros/jazzy/setup.sh && colcon build --base-paths src src/evhdr_ros/interfaces
ENV PATH=/venv/bin:$PATH XDG_CACHE_HOME=/cache NUMBA_CACHE_DIR=/cache/numba TRITON_CACHE_DIR=/cache/triton
ENTRYPOINT ["/bin/bash", "-c", "source /workspace/install/setup.bash && exec \"$@\"", "--"]
CMD ["python3", "/opt/ros/jazzy/bin/ros2", "launch", "evhdr_ros", "reconstruct.launch.py"]

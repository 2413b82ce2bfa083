<?xml version="1.0" encoding="UTF-8"?>
<!--
  A shared-memory segment that holds eight 1280x720 float images. Fast DDS's own is 0.5 MB, and loses them.
  It adds no network transport and names no locator, so discovery stays as your environment sets it.
  Use: export FASTRTPS_DEFAULT_PROFILES_FILE=/path/to/fastdds.xml
-->
<profiles xmlns="http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles">
  <transport_descriptors>
    <transport_descriptor>
      <transport_id>evhdr_shared_memory</transport_id>
      <type>SHM</type>
      <segment_size>33554432</segment_size>
    </transport_descriptor>
  </transport_descriptors>
  <participant profile_name="evhdr" is_default_profile="true">
    <rtps>
      <userTransports>
        <transport_id>evhdr_shared_memory</transport_id>
      </userTransports>
    </rtps>
  </participant>
</profiles>

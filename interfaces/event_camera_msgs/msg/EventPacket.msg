std_msgs/Header header  # the stamp is the host's time at the packet's start
uint32 height
uint32 width
uint64 seq              # rises by one with each packet
uint64 time_base        # nanoseconds; some encodings count from here
string encoding         # evt3, libcaer_cmp, libcaer or mono
bool is_bigendian
uint8[] events

package sniff

import "syscall"

const noAccessTime = syscall.O_NOATIME

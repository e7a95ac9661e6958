// Package power shows what a power loss may leave of a real folder, on a file
// system that promises no more than POSIX does. It is for Linux only.
//
// A file's contents and attributes are durable once that file is synced, and a
// folder's names once that folder is. Real file systems make more durable than
// they are asked to, and so forgive a missing sync on most days.
//
// The code under test runs unchanged: the kernel holds each sync of this process,
// and of all that it starts from then on, until the package has looked at the folder.
package power

// Package manual runs the commands of README.md and docs/ as they are printed,
// in a terminal of 80 columns, on real engines. It holds only tests.
//
// In an sh block, each command must exit 0. In a console block, a command follows
// "$ ", and the lines below it must appear in its output, in that order; ids, sizes
// and times may differ. They also give its exit status: 3 after "refused:", 1 after "error:".
package manual

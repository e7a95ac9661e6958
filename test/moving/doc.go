// Package moving tests recovery on an empty engine, moves between two, and clients that share no files with theirs.
package moving

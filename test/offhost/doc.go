// Package offhost tests push, pull and recovery through the command line. What
// needs no engine, such as a server that fails, is tested in internal/offhost.
package offhost

// Package swarm tests stacks on three real engines.
package swarm

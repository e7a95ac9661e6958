package facts

// Node is a member of a swarm.
type Node struct {
	ID string
	// Name is its host name, and Address the one that the other nodes know it by.
	Name, Address string
	// Route is the Docker address or context that its label gives, or "".
	Route string
	// Ready is set while the managers hear from it. Availability is active, pause or drain.
	Ready        bool
	Availability string
}

// Schedulable reports whether Swarm would start a task on it.
func (n Node) Schedulable() bool { return n.Ready && n.Availability == "active" }

// Task says whose a Swarm container is. It is zero for any other.
type Task struct {
	Stack, Service string
	// Slot is 0 for a global service.
	Slot int
}

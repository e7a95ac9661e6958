package plan

import (
	"fmt"
	"strconv"
	"strings"
)

// A Swarm stack's data is in parts. On its node each part is an owner like any other, named
// STACK.SERVICE.SLOT, which no Compose project can be. Its plan's services are the stack's tasks.

// PartName names a part after the first task that had data in it.
func PartName(stack, service string, slot int) string {
	return fmt.Sprintf("%s.%s.%d", stack, service, slot)
}

// PartRoot stands for a part's folder. Any manager may deploy a stack, so it has none.
func PartRoot(part string) string { return "/(stack)/" + part }

// StackOf returns the stack that a project is a part of, or "".
func StackOf(project string) string {
	if stack, _, isPart := strings.Cut(project, "."); isPart {
		return stack
	}
	return ""
}

// namespace is what the names of an owner's volumes begin with.
func (o Owner) namespace() string {
	name, _, _ := strings.Cut(o.Project, ".")
	return name
}

// TaskName names one slot of a service that has a volume for each. The first has the service's name.
func TaskName(service string, slot int) string {
	if slot <= 1 {
		return service
	}
	return service + "#" + strconv.Itoa(slot)
}

// SplitTask is the reverse of TaskName.
func SplitTask(task string) (service string, slot int) {
	service, number, _ := strings.Cut(task, "#")
	slot, _ = strconv.Atoi(number)
	return service, max(1, slot)
}

// Witness names a service of a part's plan that has no tasks. It makes something else of
// the stack's, such as an image, belong to the part's generations.
func Witness(of string) string { return "#" + of }

// StackToken is the token of a Swarm service with these settings. All its tasks are made from
// one template, so the guard adds the slot.
func StackToken(config string) string { return config[:min(len(config), 24)] }

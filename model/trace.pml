/*
 * Holds the model to a recorded trace. A transition survives only if its event,
 * and the state that it leaves, are the trace's next line. The verifier prints
 * how many lines of each trace some run of the model has matched.
 */
short chosen, matched;
bool astray;
byte actor, action, argument;

#define FOLLOWING provided (!astray)

c_decl {
	\#include "names.h"
	\#include "traces.h"
}

#define emit(event)   action = event; argument = 0
#define detail(value) argument = value

inline follow(who) {
	actor = who;
	c_code {
		const unsigned char line[] = {
			now.actor, now.action, now.argument, now.fence, now.site,
			now.record.state, now.record.nonce, now.record.label, now.record.root, now.record.site,
			now.recordDisk.state, now.volume.root, now.volume.label, now.volume.unreachable
		};
		int next = trace_starts[now.chosen] + now.matched;
		now.astray = next == trace_starts[now.chosen + 1] || memcmp(line, trace_lines[next], sizeof line) != 0;
		if (!now.astray) {
			now.matched++;
			printf("trace %d matched %d\n", now.chosen, now.matched);
		}
	}
}

inline chooseTrace() {
	do
	:: chosen < TRACES - 1 -> chosen++
	:: break
	od
}

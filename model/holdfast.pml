/*
 * One owner with one volume and one service, two clients, and the world around
 * them. docs/model.md explains the invariants and the faults.
 *
 * There is no lock here. A client that goes silent loses it at any instant, so
 * the other may begin at any instant, and safety rests on the fence alone.
 */
#include "names.h"

#ifndef COMMANDS
#define COMMANDS 3 /* begun by both clients together */
#endif
#ifndef MISHAPS
#define MISHAPS 2 /* uncertain writes, power losses and outside acts together */
#endif
#ifndef FAULT
#define FAULT 0 /* the deliberate fault to switch on */
#endif
#ifndef ONLY
#define ONLY 0 /* the one property to check, in place of all invariants */
#endif

mtype:property = {
	OnlyOurs, FreshProof, IntentFirst, RightDelete, RightStorage, Accounted, NeverBack, Fenced, OneLateCall
};
/* This does not hold. Its counterexample is the known window. */
mtype:property = { NoLateDelete };

mtype:fault = {
	TrustCreate, RecoverByName, NoSecondLook, IgnoreSite, SkipIntent, BeginWithoutSync,
	DeleteByName, GuardIgnoresVolume, GuardIgnoresToken, GateLeftOpen, EarlyToken, OldTokenKept, PlanNotSynced,
	UnfencedWrite, FenceNotSynced, UncheckedCall
};

#define invariant(name, holds) assert((holds) || ONLY != 0 && ONLY != name)
#define window(name, holds)    assert((holds) || ONLY != name)

/* A command's number serves as its nonce, and as the token of its plan. */
typedef Record { byte state, nonce, label, root, site }
/* Root numbers the folder behind the name, and is 0 if there is no volume. */
typedef Volume { byte root, label; bool unreachable }

#define STOPPING  1
#define REPLACING 2

/* The ledger. Each file has what a reader sees, and what is on the disk. */
Record record, recordDisk;
byte plan, planDisk;             /* the token of the last publication */
byte checkpoint, checkpointDisk;
byte generation, generationDisk; /* the token that was committed */
byte former;                     /* the token that the plan replaces */
byte fence;
byte gateNew, gateOld, gateRoot;

/* The engine. A service's container has a fixed name, so there is at most one. */
byte site = 1;
Volume volume;
byte container; /* its token, or 0 */
bool running;

/* Counters and history. No decision of a client depends on them. */
byte commands, mishaps, roots;
bool outdated; /* the volume or the site had changed by the time of the capture */
byte newest;   /* the latest token that has run */

#ifdef TRACES
#include "trace.pml"
#else
#define emit(event)   skip
#define detail(value) skip
#define follow(who)   skip
#define FOLLOWING
#endif

inline copy(to, from) {
	to.state = from.state; to.nonce = from.nonce; to.label = from.label;
	to.root = from.root; to.site = from.site
}

inline erase(it) { it.state = S_ABSENT; it.nonce = 0; it.label = 0; it.root = 0; it.site = 0 }

inline makeVolume(withLabel) {
	roots++; volume.root = roots; volume.label = withLabel; volume.unreachable = false
}

inline dropVolume() { volume.root = 0; volume.label = 0; volume.unreachable = false }

inline dropContainer() { container = 0; running = false }

#define present (volume.root != 0 && !volume.unreachable)

#define admitted ( \
	(container == gateNew || container == gateOld || FAULT == GuardIgnoresToken) && \
	present && (volume.root == gateRoot || FAULT == GuardIgnoresVolume))

/* The guard has let the container through. */
inline start() {
	invariant(RightStorage, recordDisk.state == S_ENROLLED && recordDisk.root == volume.root);
	invariant(Accounted, container == generationDisk ||
		checkpointDisk == REPLACING && (container == planDisk || container == former));
	invariant(NeverBack, container >= newest);
	newest = container;
	running = true
}

#include "client.pml"
#include "world.pml"

init {
	atomic {
#ifdef TRACES
		chooseTrace();
#endif
		run Client(0); run Client(1); run World()
	}
}

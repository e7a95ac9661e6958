/* A client. Each branch of its loop is one call to the ledger, the agent or the engine. */

mtype:step = {
	Idle, Reading, Deciding, Checking, Succeeding, GivingUp,
	Recovering, Judging, Withdrawing, Deleting, Retiring,
	Locating, Intending, Creating, Yielding, Marking, Looking, Capturing, Confirming, Relocating, Promoting,
	Publishing, Fitting, NotingStop, Listing, Stopping, NotingReplace, Converging, Removing, Making, Gating, Starting,
	Committing, Narrowing, Clearing, Undoing, Resuming, Closing, Condemning
};

/* Two idle clients are alike, so the search lets the first stand for both. */
bool firstBusy;
#ifdef TRACES
#define mayBegin true
#else
#define mayBegin (me == 0 || firstBusy)
#endif

#define current   (myFence == fence)
#define mayWrite  (current || FAULT == UnfencedWrite)
#define unsettled (mine.state == S_PENDING || mine.state == S_CAPTURED || mine.state == S_RETIRING)
#define labelled  (volume.root != 0 && volume.label == mine.nonce)
#define same      (present && volume.label == mine.label && volume.root == mine.root)
#define adopting  (command == C_ADOPT && !recovering)
#define vacated   (command == C_DOWN -> Closing : NotingReplace)
#define toRecover (unsettled -> Recovering : Deciding)
/* A down that has condemned its volume clears command: nothing is left to decide. */
#define settled   (recovering && command != 0 -> Deciding : Succeeding)

/* A client that has ended needs none of what it knew, and fewer states differ without it. */
inline forget() {
	if
	:: at == Idle || at == GivingUp ->
		erase(mine); command = 0; nonce = 0; myFence = 0; here = 0; token = 0;
		call = Idle; recovering = false; resuming = false; intact = false; late = false
	:: else
	fi
}

/* A fenced write is stale, or durable, or visible and uncertain. */
inline swap(newState, then) {
	if
	:: !mayWrite -> at = GivingUp
	:: else ->
		invariant(Fenced, nonce == commands);
		invariant(OnlyOurs, newState != S_ENROLLED || adopting || mine.label == mine.nonce);
		invariant(FreshProof, newState != S_ENROLLED || adopting || !outdated);
		outdated = (newState == S_CAPTURED && (volume.root != mine.root || site != mine.site));
		if
		:: newState == S_ABSENT -> erase(mine)
		:: else -> mine.state = newState
		fi;
		copy(record, mine);
		if
		:: copy(recordDisk, mine); at = then
		:: mishaps < MISHAPS -> mishaps++; at = GivingUp
		fi
	fi;
	emit(E_SWAP)
}

inline put(visible, durable, value, then) {
	if
	:: !mayWrite -> at = GivingUp
	:: else ->
		invariant(Fenced, nonce == commands);
		visible = value;
		if
		:: durable = (FAULT == PlanNotSynced && at == Publishing -> durable : value); at = then
		:: mishaps < MISHAPS -> mishaps++; at = GivingUp
		fi
	fi
}

/* The fence is checked in one step, and the engine call lands in a later one. */
inline ask(engineCall) { call = engineCall; at = Checking }

inline land() {
	invariant(OneLateCall, !late);
	late = nonce != commands
}

inline askAbout(engineCall, otherwise) {
	token = container;
	if
	:: container != 0 -> ask(engineCall)
	:: else -> at = otherwise
	fi
}

/* session.admitOnly: the gate gets a plan's token, and may keep that of the container there is. */
inline admit(planned, keep, then) {
	if
	:: !current -> at = GivingUp
	:: else ->
		if
		:: keep && container != planned && (container == gateNew || container == gateOld) -> gateOld = container
		:: else -> gateOld = 0
		fi;
		gateNew = planned; gateRoot = (mine.state == S_ENROLLED -> mine.root : 0); at = then
	fi
}

/* Each command finishes or undoes a dead deploy first, and then decides. */
inline decide() {
	copy(mine, record); recovering = false; here = 0;
	resuming = checkpoint != 0;
	if
	:: resuming && checkpoint == STOPPING -> at = Undoing
	:: resuming && checkpoint == REPLACING -> at = Converging
	:: command == C_DOWN && !resuming && mine.state == S_ENROLLED -> at = Listing
	:: command == C_UP && !resuming && mine.state == S_ENROLLED && same -> at = Succeeding
	:: command == C_UP && !resuming && mine.state != S_ENROLLED && volume.root == 0 -> at = Locating
	:: command == C_ADOPT && !resuming && present && !(mine.state == S_ENROLLED && same) -> at = Locating
	:: else -> at = GivingUp
	fi
}

/* Machine.Recover, on one record and one sighting. */
inline judge() {
	recovering = true;
	if
	:: mine.state == S_RETIRING ->
		if
		:: same || volume.unreachable && labelled || FAULT == DeleteByName -> doom()
		:: else -> at = Retiring
		fi
	:: mine.state != S_RETIRING && mine.site == here && volume.unreachable && labelled -> doom()
	:: mine.state != S_RETIRING && mine.site == here && present && (labelled || FAULT == RecoverByName) &&
		(mine.state == S_PENDING || same) -> at = Marking
	:: else -> at = Withdrawing
	fi;
	here = 0
}

/* Token remembers the root that was seen, so that a late delete can be told apart. */
inline doom() {
	invariant(RightDelete, volume.root == 0 || volume.root == mine.root || labelled && volume.unreachable);
	token = (ONLY == NoLateDelete -> volume.root : 0);
	ask(Deleting)
}

proctype Client(byte me) FOLLOWING {
	mtype:step at = Idle, call = Idle;
	byte command, nonce, myFence, here, token;
	bool recovering, resuming, intact, late;
	Record mine;

end:
	do
	:: atomic {
		if
		:: at == Idle && commands < COMMANDS && mayBegin ->
			if :: command = C_UP :: command = C_ADOPT :: command = C_DOWN fi;
			commands++; nonce = commands; fence++; myFence = fence;
			if
			:: FAULT == BeginWithoutSync
			:: else -> copy(recordDisk, record); planDisk = plan; checkpointDisk = checkpoint; generationDisk = generation
			fi;
			at = Reading; emit(E_BEGIN); detail(command)
		:: at == Reading -> copy(mine, record); at = toRecover; emit(E_READ)
		:: at == Deciding -> decide(); emit(E_DECIDE)
		:: at == Checking ->
			if
			:: current || FAULT == UncheckedCall ->
				invariant(IntentFirst, call != Creating || recordDisk.state == S_PENDING && recordDisk.nonce == nonce);
				invariant(IntentFirst, call != Deleting || recordDisk.state == mine.state && recordDisk.nonce == mine.nonce);
				at = call; call = Idle
			:: else -> at = GivingUp
			fi;
			emit(E_CHECK)
		:: at == Succeeding ->
			if
			:: command == C_UP -> at = Publishing
			:: else -> at = Idle
			fi;
			emit(E_SUCCEED)
		:: at == GivingUp -> at = Idle; emit(E_GIVE_UP)
		/* Any call may fail before it takes effect, or lose its reply. */
		:: at != Idle -> at = GivingUp; emit(E_FAIL)
		:: at != Idle -> at = Idle; emit(E_CRASH)

		/* Machine.Recover */
		:: at == Recovering -> here = site; at = (current -> Judging : GivingUp); emit(E_SITE)
		:: at == Judging -> judge(); emit(E_SEE)
		:: at == Withdrawing -> swap(S_ABSENT, settled)
		:: at == Retiring -> swap(S_RETIRED, settled)
		:: at == Deleting ->
			land();
			if
			:: container != 0 -> at = GivingUp /* Docker keeps a volume that is in use */
			:: else ->
				window(NoLateDelete, volume.root == 0 || volume.root == token);
				dropVolume(); token = 0;
				at = (mine.state == S_RETIRING -> Retiring : Withdrawing)
			fi;
			emit(E_DELETE)

		/* Machine.Enroll */
		:: at == Locating ->
			erase(mine); mine.state = S_PENDING; mine.nonce = nonce; mine.site = site;
			mine.label = (adopting -> 0 : nonce);
			if
			:: !current -> at = GivingUp
			:: current && adopting -> at = Marking
			:: current && !adopting -> call = Creating; at = (FAULT == SkipIntent -> Checking : Intending)
			fi;
			emit(E_SITE)
		:: at == Intending -> swap(S_PENDING, Checking)
		:: at == Creating -> /* succeeds on a name that exists */
			land();
			if
			:: volume.root == 0 -> makeVolume(nonce)
			:: else
			fi;
			at = (labelled || FAULT == TrustCreate -> Marking : Yielding);
			emit(E_CREATE)
		:: at == Yielding -> swap(S_ABSENT, GivingUp)
		:: at == Marking ->
			if
			:: current -> at = Looking; emit(E_MARK); detail(mine.state == S_PENDING)
			:: else -> at = GivingUp; emit(E_MARK)
			fi
		:: at == Looking ->
			if
			:: mine.state != S_PENDING -> at = Confirming
			:: mine.state == S_PENDING && present &&
				(adopting || labelled || FAULT == TrustCreate || FAULT == RecoverByName && recovering) ->
				mine.label = volume.label; mine.root = volume.root;
				at = (adopting -> Confirming : Capturing)
			:: else -> at = GivingUp
			fi;
			emit(E_SEE)
		:: at == Capturing -> swap(S_CAPTURED, Confirming)
		:: at == Confirming -> intact = same || FAULT == NoSecondLook; at = Relocating; emit(E_SEE)
		:: at == Relocating ->
			at = (current && intact && (site == mine.site || FAULT == IgnoreSite) -> Promoting : GivingUp);
			intact = false; emit(E_SITE)
		:: at == Promoting -> swap(S_ENROLLED, settled)

		/* The rest of up: rollout.prepare, then converge and commit */
		:: at == Publishing ->
			former = (mayWrite -> generation : former); put(plan, planDisk, nonce, Fitting); emit(E_DEPLOY)
		:: at == Fitting ->
			if
			:: FAULT == EarlyToken -> admit(plan, true, NotingStop)
			:: else -> admit(generation, true, NotingStop)
			fi;
			emit(E_DEPLOY)
		:: at == NotingStop ->
			put(checkpoint, checkpointDisk, STOPPING, Listing); emit(E_DEPLOY)
		:: at == Listing -> askAbout(Stopping, vacated); emit(E_LIST)
		:: at == Stopping ->
			land(); running = running && container != token;
			if
			:: command == C_DOWN -> ask(Removing)
			:: else -> token = 0; at = NotingReplace
			fi;
			emit(E_DEPLOY)
		:: at == NotingReplace -> put(checkpoint, checkpointDisk, REPLACING, Converging); emit(E_DEPLOY)
		:: at == Converging ->
			if
			:: !current -> at = GivingUp
			:: current && container == 0 -> token = plan; ask(Making)
			:: current && container != 0 && container != plan -> token = container; ask(Removing)
			:: current && container != 0 -> at = Gating /* one that the checkpoint does not list is kept */
			fi;
			emit(E_DEPLOY)
		:: at == Removing ->
			land();
			if
			:: container == token -> dropContainer()
			:: else
			fi;
			token = 0; at = (command == C_DOWN && !resuming -> Closing : Converging);
			emit(E_DEPLOY)
		:: at == Making ->
			land();
			if
			:: container != 0 -> at = GivingUp
			:: else ->
				if
				:: volume.root == 0 -> makeVolume(0) /* Docker makes an empty stand-in */
				:: else
				fi;
				container = token; token = 0; at = Gating
			fi;
			emit(E_DEPLOY)
		:: at == Gating ->
			if
			:: !current -> at = GivingUp
			:: else ->
				gateOld = (FAULT == OldTokenKept && gateNew != plan -> gateNew : 0); gateNew = plan;
				askAbout(Starting, Committing)
			fi;
			emit(E_DEPLOY)
		:: at == Starting -> /* a generation that does not start is committed as failed */
			land();
			if
			:: container == token && admitted -> start()
			:: else
			fi;
			token = 0; at = (checkpoint == STOPPING -> Clearing : Committing);
			emit(E_DEPLOY)
		:: at == Committing -> put(generation, generationDisk, plan, Narrowing); emit(E_DEPLOY)
		:: at == Narrowing -> admit(plan, false, Clearing); emit(E_DEPLOY)
		:: at == Clearing ->
			put(checkpoint, checkpointDisk, 0, (resuming -> Deciding : Idle));
			emit(E_DEPLOY)

		/* undo */
		:: at == Undoing -> admit(generation, true, Resuming); emit(E_DEPLOY)
		:: at == Resuming -> askAbout(Starting, Clearing); emit(E_DEPLOY)

		/* down --volumes, once the container is removed: shut the gate, Condemn, Recover */
		:: at == Closing ->
			gateRoot = (current && FAULT != GateLeftOpen -> 0 : gateRoot);
			at = (current -> Condemning : GivingUp); emit(E_CLOSE)
		:: at == Condemning -> command = 0; swap(S_RETIRING, Recovering)
		fi;
		firstBusy = (me == 0 -> at != Idle : firstBusy);
		forget(); follow(me)
	}
	od
}

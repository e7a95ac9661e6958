/* What happens without Holdfast's asking. */

/* A power loss keeps or drops each file's unsynced change, whatever the others do. */
inline keepOrDrop(visible, durable) {
	if
	:: durable = visible
	:: visible != durable -> visible = durable
	fi
}

proctype World() FOLLOWING {
end:
	do
	:: atomic { /* A restart policy, a boot or `docker start`. */
		container != 0 && !running && admitted ->
		start(); emit(E_DEPLOY); follow(A_WORLD)
	}
	:: atomic {
		mishaps < MISHAPS -> mishaps++;
		if
		:: dropContainer(); makeVolume(0) /* create, or replace */
		:: volume.root != 0 -> dropContainer(); dropVolume()
		:: volume.root != 0 -> makeVolume(volume.label) /* another disk, the same label */
		:: volume.root != 0 -> volume.unreachable = !volume.unreachable
		:: container != 0 -> dropContainer()
		:: site++ /* another engine or vault, with everything carried over */
		:: site++; dropContainer(); dropVolume() /* an empty engine */
		fi;
		emit(E_OUTSIDE); follow(A_WORLD)
	}
	:: atomic { /* The host loses power. Its clients are elsewhere, and live on. */
		mishaps < MISHAPS -> mishaps++;
		if
		:: copy(recordDisk, record)
		:: copy(record, recordDisk)
		fi;
		keepOrDrop(plan, planDisk);
		keepOrDrop(checkpoint, checkpointDisk);
		keepOrDrop(generation, generationDisk);
		fence = (FAULT == FenceNotSynced && fence > 0 -> fence - 1 : fence);
		running = false;
		emit(E_POWER); follow(A_WORLD)
	}
	od
}

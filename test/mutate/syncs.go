package main

const lost = "after a power loss .*"

func drop(name, call, test string) mutation {
	return mutation{"sync: " + name, []edit{{call, never}}, test, lost}
}

var droppedSyncs = []mutation{
	drop("store, a record before its rename", `step("sync", «f.Sync()»)`, "TestARecordInANewFolderSurvives"),
	drop("store, the folder after a rename", `locks heldLocks) error { if err := «d.folder.Sync()»`, "TestARecordInANewFolderSurvives"),
	drop("store, a new folder's parent", `unix.O_DIRECTORY, 0) if err != nil { return err } return errors.Join(«dir.Sync()»`, "TestARecordInANewFolderSurvives"),
	drop("store, the system call", `«unix.Fsync(fd)» }`, "TestARecordInANewFolderSurvives"),
	drop("store, an open file", `syncToMedium(f.fd)`, "TestARecordInANewFolderSurvives"),
	drop("store, an open folder", `f.call(syncToMedium)`, "TestARecordInANewFolderSurvives"),
	drop("store, one that goroutines share", `return «syncNow()»`, "TestARecordInANewFolderSurvives"),
	drop("store, settling a record", `if err := «tx.resync()»`, "TestASettledCopyOfARecordSurvives"),
	drop("store, settling a record's file", `tx.dir.syncFile(tx.name)`, "TestASettledCopyOfARecordSurvives"),
	drop("store, a file that is in place", `if err := errors.Join(«f.Sync()», f.Close()); err != nil { return uncertain(`, "TestASettledCopyOfARecordSurvives"),
	drop("store, publishing again", `return «tx.resync()»`, "TestARepublishedCopySurvives"),
	drop("store, settling a folder", `if err := «d.folder.Sync()»; err != nil { return uncertain(step("sync the folder", err)) } return d.check()`, "TestASettledFolderSurvives"),

	{"sync: files, one before its rename", []edit{{`atomicwriter.WriteFile(path, data, mode)`, "func() error { if $on { return os.WriteFile(path, data, mode) }; return $0 }()"}}, "TestAReplacedFileSurvives", lost},
	drop("files, the folder after a rename", `return «SyncParent(path)»`, "TestAReplacedFileSurvives"),
	drop("files, the folder after a link", `os.Remove(whole), «SyncParent(path)»`, "TestACreatedFileSurvives"),
	drop("files, a new folder's parent", `return «SyncParent(dir)»`, "TestACreatedFileSurvives"),
	drop("files, the system call", `os.Open(filepath.Dir(path)) if err != nil { return err } return errors.Join(«dir.Sync()»`, "TestAReplacedFileSurvives"),
	drop("vault, where a ledger goes", `durable.SyncParent(to)`, "TestALedgerThatWasSetAsideStaysThere"),
	drop("vault, where a ledger was", `durable.SyncParent(from)`, "TestALedgerThatWasSetAsideStaysThere"),

	drop("repository, a file before its rename", `err = «f.Sync()»`, "TestACommittedPointSurvives"),
	drop("repository, the folder after a rename", `syncFolder(filepath.Dir(path))`, "TestACommittedPointSurvives"),
	drop("repository, a new folder's parent", `syncFolder(filepath.Dir(dir))`, "TestACommittedPointSurvives"),
	drop("repository, the folder after a removal", `err := «syncFolder(dir)»`, "TestARemovedSnapshotStaysAway"),
	drop("repository, the system call", `return errors.Join(«f.Sync()», f.Close())`, "TestACommittedPointSurvives"),

	drop("restore, each file system", `f.SyncAll()`, "TestARestoreSurvives"),
	drop("restore, syncfs", `unix.Syncfs(f.fd)`, "TestARestoreSurvives"),
	drop("restore, fsync", `unix.Fsync(f.fd)`, "TestARestoredFileSurvivesWithoutSyncfs"),

	drop("volume, its mark", `return «dir.Sync()»`, "TestAMarkSurvives"),
	drop("volume, a move's files", `err := «syncAll(root)»`, "TestAMoveInsideAVolumeSurvives"),
	drop("volume, a move's stage", `os.Rename(now, next), «syncAll(root)»`, "TestAMoveInsideAVolumeSurvives"),
	drop("volume, emptied", `syncAll(agent.Path(place.Source))`, "TestWhatAnAgentDidToAVolumeSurvives"),
	drop("volume, a new file", `file.Close(), «durable.SyncParent(path)»`, "TestWhatAnAgentDidToAVolumeSurvives"),
	drop("volume, when asked", `syncAll(agent.Path(source))`, "TestWhatAnAgentDidToAVolumeSurvives"),
	drop("volume, the system call", `unix.Syncfs(int(file.Fd()))`, "TestWhatAnAgentDidToAVolumeSurvives"),
	drop("volume, after the engine's copy", `agent.Sync.Do(ctx, worker.Client, c.To.Source)`, "TestFilesMovedOutOfAContainerSurviveAPowerLoss"),
}

package main

// labelUnseen takes away the second look at the nonce, which would catch what the first let by.
var labelUnseen = edit{`!a.asFound && «s.Label != a.next.Nonce»`, isFalse}

var guarantees = []mutation{
	{
		"name: a generation in a volume's name",
		[]edit{
			{`slug(target, 40), «Digest(o.namespace(), service, target)[:8]») }`, `$0 + Generation`},
			{`func (o Owner) DerivedName(`, "var Generation string; $0"},
			{`return s.Look(ctx, sourcesOf(s.Compiled.Volumes))`, `
				if $on && s.Look(ctx, nil) == nil {
					if plan.Generation = "-0"; s.Book() != nil { plan.Generation = fmt.Sprint("-", s.Book().Owner.Generation) }
					_ = s.Compile(ctx)
				}
				$0`},
		},
		"TestNewVolumeIsSeededOnce", `kept data in volume \S+-0, and would now use volume \S+-1`,
	},
	{
		"name: a declared one is ignored in a project",
		[]edit{{`e.warnOfUnknownProfiles(model)`, `$0; for key, v := range model.Volumes { if $on && !bool(v.External) { v.Name = model.Name + "_" + key; model.Volumes[key] = v } }`}},
		"TestDeclaredVolumeHasOneOwner", `volumes:\s+--- got\s+shop_data`,
	},
	{
		"name: a declared one that reads like a derived one is taken for it",
		[]edit{{`DerivedName(key) && «!c.Declared[key]»`, isTrue}},
		"TestDownVolumesRetiresOnlyDerivedOnes", `skipped_volumes:\s+--- got\s+kept theirs`,
	},
	{
		"name: a declared one is left out of a sealed image",
		[]edit{{`mount.DeclaredName = v.Source.Name`, skipped}},
		"TestRunLivesAsAProjectDoes", `want "ledger" in the output`,
	},
	{
		"name: a declared one is ignored when a sealed image runs",
		[]edit{{`plan.Volume { if «m.DeclaredName != ""»`, isFalse}},
		"TestRunLivesAsAProjectDoes", `want "ledger" in the output`,
	},
	{
		"copy-up: a new volume is not seeded from the image",
		[]edit{{`f.renewEphemeral(o.HostConfig, s)`, `$0
			for i, m := range o.HostConfig.Mounts { if $on && m.Type == mount.TypeVolume { o.HostConfig.Mounts[i].VolumeOptions = &mount.VolumeOptions{NoCopy: true} } }
			for i, bind := range o.HostConfig.Binds { if $on && bind[0] != '/' { o.HostConfig.Binds[i] += ",nocopy" } }`}},
		"TestNewVolumeIsSeededOnce", `want exactly "/named/seed1 /declared/seed1`,
	},

	{
		"guard: it checks nothing",
		[]edit{{`} else if «checks» {`, isFalse}},
		"TestNothingIsWrittenToAStandIn", `the app ran on other storage`,
	},
	{
		"guard: it checks nothing in a sealed image",
		[]edit{{`err := «checkSealed()»`, never}},
		"TestABareRunNeedsRealVolumes", `want exit 78`,
	},
	{
		"guard: other storage passes for the volume",
		[]edit{{`same := «v.Identity.Matches(root)»`, isTrue}},
		"TestCheck", `replaced: got <nil>`,
	},
	{
		"guard: a superseded container starts",
		[]edit{{`gate.Containers[plan.TaskName(token, slot)] if «!admitted»`, isFalse}},
		"TestCheck", `unknown: got <nil>`,
	},
	{
		"guard: an emptied database starts",
		[]edit{{`case «v.Database != "" && !files»:`, isFalse}},
		"TestJudge", `an emptied database: the verdict is 0`,
	},

	{
		"lineage: dev is main",
		[]edit{{`if «s.Lineage == "" || project == ""» {`, `$on && s.Lineage == plan.DevLineage { s.Lineage = "" }; if $0`}},
		"TestDevRunsBesideMainAndInEachWorktree", `service web sees token`,
	},
	{
		"lineage: it keeps main's storage",
		[]edit{{`b.separateStorage()`, skipped}},
		"TestALineageSharesNothingWithMain", `want "source: /copies/[^"]*"`,
	},

	{
		"unique: external volumes are passed over",
		[]edit{{`if first, taken := volumes[v.Source]; «taken»`, "$0 && !($on && (v.Origin == External || first.Origin == External))"}},
		"TestBadAndClashingNamesAreBadInput", `want exit 2`,
	},
	{
		"unique: unnamed volumes are passed over",
		[]edit{{`if first, taken := volumes[v.Source]; «taken»`, "$0 && !($on && (v.Origin.Unnamed() || first.Origin.Unnamed()))"}},
		"TestValidateRejectsEachBrokenRule", `got <nil>, want an error with ".*unnamed volume are both"`,
	},
	{
		"unique: binds are passed over",
		[]edit{{`if «v.Backing == ""» || !v.Class.Durable()`, "$0 || $on && v.Origin == Bind"}},
		"TestBadAndClashingNamesAreBadInput", `want exit 2`,
	},
	{
		"unique: volumes that no deployed service mounts are passed over",
		[]edit{{`err := «c.checkKeys()»`, never}},
		"TestBadAndClashingNamesAreBadInput", `want exit 2`,
	},

	{
		"down: --volumes removes a declared volume",
		[]edit{{`Deletable() bool { return «o == Derived»`, "$0 || $on && o == Declared"}},
		"TestDownVolumesRetiresOnlyDerivedOnes", `skipped_volumes:\s+--- got\s+theirs`,
	},

	{
		"nonce: not compared after the create",
		[]edit{{`if «label != a.next.Nonce» {`, isFalse}, labelUnseen},
		"TestExistingNameRefuses", `got <nil>, want the refusal not-enrolled`,
	},
	{
		"nonce: not compared before the identity is recorded",
		[]edit{labelUnseen},
		"TestChangeDuringEnrollmentRefuses", `got <nil>, want the refusal replaced`,
	},
	{
		"nonce: not compared in recovery",
		[]edit{{`case r.Site == site && «s.Label == r.Nonce»`, isTrue}, labelUnseen},
		"TestRecoveryActsOnlyOnProof", `state "enrolled" and exists true, want ""`,
	},
	{
		"nonce: not compared before an unmountable volume is deleted",
		[]edit{{`unmountable := s.Presence == facts.Unreachable && «s.Label == r.Nonce»`, isTrue}},
		"TestRecoveryActsOnlyOnProof", `exists false, want "" and true`,
	},

	{
		"fence: not checked before a record is written",
		[]edit{{`s.dir.Fences().check(s.fence)`, never}},
		"TestStaleFenceChangesNothing", `got error <nil>, want stale fence`,
	},
	{
		"fence: not checked before a call to the engine",
		[]edit{{`err := «f.check(ctx)»`, never}},
		"TestWokenClientChangesNothing", "the client that woke changed .*",
	},
	{
		"fence: not checked before an agent changes a volume",
		[]edit{{`s.join(args.Lease)`, never}},
		"TestAnAgentWithAnOldLeaseChangesNoVolume", "an old lease got <nil>.*",
	},

	{
		"publication: its rules are not checked on load",
		[]edit{{`walker{normalize: true} if err := «w.walk(s.root, reflect.ValueOf(&value).Elem(), 0)»`, never}},
		"TestPlanThatBreaksTheCompilersRulesDoesNotLoad", `got the damage ""`,
	},
	{
		"publication: its digest is not checked on load",
		[]edit{{`!bytes.Equal(stored, sum[:])`, isFalse}},
		"TestDamageIsCorruptAndIsNeverOverwritten", `got error <nil>, want corrupt`,
	},

	{
		"point: the last pass is skipped",
		[]edit{{`return c.scan(ctx, true)`, "if $on { return Pass{}, nil }; $0"}},
		"TestNoChangeIsMissed", `differs \(-want \+got\)`,
	},
	{
		"point: a deploy commits it without the last pass",
		[]edit{
			{`agent.CaptureFinal.On(ctx, c.worker.Client, agent.None{})`, "func() (agent.Pass, error) { if $on { return agent.Pass{}, nil }; return $0 }()"},
			{`c.instant.IsZero() && len(c.trees) > 0`, isFalse},
		},
		"TestAPointHasWhatAServiceWroteAsItStopped", `the point has the word "first"`,
	},

	{
		"stack: a service is not tied to its node, and a node may make its volume",
		[]edit{{`c.Mounts = fitMount(c.Mounts, stored, p.Owner.UnnamedPattern(name, slot, stored.Target), f.Bare)`, skipped},
			{`placement.Constraints = append(placement.Constraints, "node.id=="+t.Nodes[0])`, skipped}},
		"TestRowsOutliveARedeployADrainAMoveAndARollback", `a pending task|the database is at|was made in|service db failed`,
	},
	{
		"stack: its fence is not checked",
		[]edit{{`if «err == nil && (s.Fence != l.fence || s.Nonce != l.nonce || s.Holder == nil)» {`, isFalse}},
		"TestStacksOfEachShape/woken", `sent the service back to an old copy`,
	},
	{
		"stack: a part is locked without a look at the stack's fence",
		[]edit{{`err = s.Part.Crew.Fence(ctx)`, skipped}},
		"TestStacksOfEachShape/overtaken", `has opened the old copy`,
	},
	{
		"stack: a slot's guard does not compare its node",
		[]edit{{`«node != "" && node != gate.Node» {`, isFalse}},
		"TestNodesComeAndGo/repaired", `has run on its old copy`,
	},
	{
		"stack: a recovered slot may start before the record says so",
		[]edit{{`«m.live[name].ID != "" && m.cluster.Admits(m.live[name], m.to.ID)» })`, isFalse}},
		"TestNodesComeAndGo/early", `has run before its move was recorded`,
	},
	{
		"stack: a copy is taken though a node has the data",
		[]edit{{`} else if «has» { return fault.Refuse(fault.Refusal{ Code: fault.Occupied, Subject: n.Name`, isFalse}},
		"TestNodesComeAndGo/unrecorded", `want exit 3`,
	},
	{
		"move: the old side does not record that the project left",
		[]edit{{`o.Transit = left`, skipped}},
		"TestMoveThereAndBack", `want exit 3:\s+\$ holdfast up\s+exit 0`,
	},
	{
		"move: the old side deploys although the project left",
		[]edit{{`case «t.Stage == ledger.Left»: return HasLeft(`, isFalse}},
		"TestNoPowerStartsAProjectInTransit", `Stage:moved .* got \[\], want moved`,
	},
	{
		"move: the old side keeps its containers",
		[]edit{{`m.Runtime.Remove(context.WithoutCancel(ctx), all)`, never}},
		"TestAtMostOneSideRunsWhereverAMoveIsCut", `want exactly "" on stdout:\s+\$ docker ps`,
	},
	{
		"move: the old side's gate stays open",
		[]edit{{`m.CloseOn(ctx, session.RecordSources(m.Book().Live()))`, never}},
		"TestAtMostOneSideRunsWhereverAMoveIsCut", "for the guard to refuse",
	},
}

//! Every public path and method of release 0.1, from its rustdoc. A removal does not compile.
#![allow(unused_imports, reason = "naming them is the test")]

/// Each row is a module and its items, with a type's methods in brackets.
macro_rules! released {
    ($($($module:ident)::+ { $($item:ident $([$($method:ident)*])?)* })*) => {
        #[test]
        fn every_released_path_compiles() {$({
            use $($module)::+ as module;
            $({
                use module::$item;
                $($(let _ = $item::$method;)*)?
            })*
        })*}
    };
}

#[rustfmt::skip]
released! {
    rdmalab::accuracy { Command[run] Fault[new checked with_releases is_lie licence rule] Layer
        Mechanism Site[seed] Value[bits] Counts Injector[open arm disarm firings counts]
        OptIn[prepare without_code] Accuracy[verdict] Trigger serve }
    rdmalab::accuracy::observation { Trial[dirties] Observation Firing Ending }
    rdmalab::accuracy::operations { Serves Operation[of function makes_objects ends_objects]
        OPERATIONS destructor }
    rdmalab::accuracy::scenario { schema outline parse read DriverRelease Providers[include] VERSION
        Scenario[licence] Work Listed Order Campaign Goal Expect[is_about_calls selects] }
    rdmalab::accuracy::scenario::suite { DEFAULT built_in find is_built_in }
    rdmalab::accuracy::score { symptoms_in Accuracy[verdict] ByMechanism Latency LayerScore Note
        ScenarioScore Share[new] SiteScore Tally[exact recall] Scorer[add finish] score }
    rdmalab::agent { Cgroup[create path id adopt kill_all is_empty] Deadline[after passed]
        monotonic_ns Device[driver modules add set_address await_usable] KernelLog[read] Request
        main Agent[device device_mut workload_cgroup licence is_lab kernel_log workload_command
        bystander_command] }
    rdmalab::agent::exec { Exec Faults Event Chunk[new as_bytes] Exchange }
    rdmalab::agent::host { Licence[covers] Wishes }
    rdmalab::agent::host::adapters { SYSFS Port[open] ports choose ipv4_of }
    rdmalab::agent::host::janitor { STATE Undo Change[note keep withdraw] hire main }
    rdmalab::agent::program { Streams Window Program[start kill type_in close_input resize] }
    rdmalab::agent::tracer { TracerCommand[parse builtin name text prints_records] Line Tracer[start
        pid startup_ns drain next_line is_running signal stop] Stopped }
    rdmalab::cli { main }
    rdmalab::cli::common { Common[provider is_lab tracer kernel wishes boot reboot folder
        replay_options] own_program }
    rdmalab::cli::ending { word print_verdict same_command printable }
    rdmalab::cli::table { table }
    rdmalab::doctor { Probe Check Command[run] }
    rdmalab::error { Result Error[exit_code] Context Verdict[exit_code] }
    rdmalab::input { Located Maybe Source[open new place has] did_you_mean plain_verb verb read
        within }
    rdmalab::job { Job }
    rdmalab::overhead { short_pass Measured[add_to print outcome] Command[run] serve Unit Row
        Distribution Percentiles BpfCost Footprint TracerRow SkippedWorkload CrossCheck GateReport
        GateRow Change Details }
    rdmalab::overhead::stats { Interval median interval SequentialTest[RISK FIRST_LOOK decide] }
    rdmalab::report { Command[run] write_for_ci }
    rdmalab::repro { Command[run] }
    rdmalab::result { Folder[choose numbered open resume add_to path log observations]
        Log[append_line] read_observations SCHEMA Report[new stop read] Executed Injected }
    rdmalab::sweep { Command[run] serve }
    rdmalab::sweep::case { EXIT TRAFFIC WORKLOADS FaultKind[UNDER_TRAFFIC is_at_allocation kills]
        Case[new control function is_real has_origin is_firmware function_fault validate]
        check_workload }
    rdmalab::sweep::compare { Comparison Cost[change] Side compare Args[run] }
    rdmalab::sweep::journal { Plan Planned Outcome Symptom[is_like is_fatal] FILE Identity[scope]
        difference Start Tried[confirm] Observation Journal[new read add write cases awaits_tracer
        is_complete own_symptoms defects] }
    rdmalab::sweep::judge { is_duplicate report save }
    rdmalab::sweep::replay { Replay scenario read run }
    rdmalab::sweep::report { Kind Finding[headline has fails] Sweep Scope Sites Tally Answer
        Shard[check holds] }
    rdmalab::sweep::waiver { Waiver[covers] read apply }
    rdmalab::target { Accelerator Clock Environment Hardware Machine[instructions] Provider[module
        of is_software device] interrupted Launcher LinkEnd Place Target[lab linked_lab host optin
        close set_silence environment device kernel console] kernel_error }
    rdmalab::workload { Kind Workload all find names Conditions[is_empty impairs_link validate]
        Imposed[new apply] Call Event Problem Group[spawn bystander pids killer run finish]
        Killer[kill] main Request[is_empty] Size Port Spec[new program is_program validate] }
    rdmalab::workload::conditions { Imposed[new apply] Wiring Conditions[is_empty impairs_link
        validate] Node Peer Wire Limit GidSlot table settings overridden }
    rdmalab::workload::request { Request[is_empty] Memory State PeerGid Mistake }
    rdmalab_bpf { Link Object[parse create_maps load_kprobe attach] Program[attach_trace_event]
        Trampoline release_free_memory Result Error }
    rdmalab_bpf::allocation { Allocation Mode Choice Allocations[follow enable_faults set requests
        live forget_live dropped] }
    rdmalab_bpf::btf { Returns Function Types[kernel kernel_from module module_from function
        tracepoint members for_relocation] }
    rdmalab_bpf::inject { Firing Rule[new as_bytes] MAX_RULES RULES_PER_SITE MAX_VALUES
        Injector[load set_rule rule set_site attach_override attach_fmod_ret disarm detach
        next_firing dropped] }
    rdmalab_bpf::kprobes { Kprobes[find edit hits] Event Editor[attach] }
    rdmalab_bpf::statistics { enable totals }
    rdmalab_bpf::trace { Maps[create programs ring counters series devices] Raw[decode] Ring
        Counters[failures lost] OpenSeries[get remove] Devices[get] }
    rdmalab_bpf::trace::records { MAX_STEPS MAX_FRAMES MAX_TAIL_CALLS MAX_FILTERS MAX_DEVICES
        MAX_OPERATIONS OBJECT_TYPES COMM_BYTES DEVICE_NAME_BYTES SERIES_GAP_NS REGISTERS __u8 __u16
        __s32 __u32 __s64 __u64 ROUTE_METHOD ROUTE_COMMAND ROUTE_MMAP ROUTE_OPEN ROUTE_CLOSE
        ROUTE_CM ROUTE_CM_OPEN ROUTE_CQ_EVENT ROUTE_ASYNC_EVENT route COMMAND_EMPTY COMMAND_NO_FD
        COMMAND_NONBLOCKING COMMAND_WRAPPED command_flag command request MAPPING_UNKNOWN
        MAPPING_SOUND MAPPING_HOLE MAPPING_UNREADABLE MAPPING_READ_ONLY MAPPING_DEVICE mapping
        circumstances notes tail_call STEP_PROBE STEP_RETURN step_kind step CALL_ALONE
        CALL_ACCOUNTED call_flag call function_return series device_facts counter_key LOSS_FAILURE
        LOSS_SUCCESS LOSS_RETURN LOSS_UNLABELLED LOSS_KINDS loss filters }
    rdmalab_kernel { Cache[from_environment key kernel with_driver holds] sha256 Driver[source
        prebuilt] Error[exit_code] Result Flavour Kernel[open image config config_digest modules
        build_tree debug_folders vmlinux] Progress[counting estimating stages stage advance]
        Source[choose] series find_program search_path }
    rdmalab_kernel::cli { Choice[key get] Command[run] }
    rdmalab_logs { Bundle[devices] Candidate Standing candidates Details[number name address
        is_empty set_number] Consequence Diagnosis Failure[plain_verb] Order Place Software
        Symptom[call status event named report] Trace DEFAULT_UNPACKED_BYTES Error Reader[new path
        finish] }
    rdmalab_logs::names { FLUSH status event cm_event statuses events }
    rdmalab_verbs { Ah[destroy new] Gid Path Buffer[new read_only inaccessible with_hole size write
        read peek] page_size Call Error Result monotonic_ns observe CmChannel[destroy new expect]
        CmEvent CmId[destroy new bind local_port listen resolve_address resolve_route connect accept
        disconnect] CompChannel[destroy new await_event] Completion Cq[destroy new resize
        request_event] Context[destroy open of query_device query_port next_event query_gid]
        DeviceLimits PortInfo Access[LOCAL_WRITE REMOTE_WRITE REMOTE_READ REMOTE_ATOMIC MW_BIND
        READ_WRITE from_bits and] Mr[destroy new buffer slice remote] Mw[destroy new bind]
        Pd[destroy new context probe_dmabuf] Qp[destroy new managed number modify query probe_ece
        visit_group post_recv post_send] QpShape Transition Transport Srq[destroy new query
        set_low_mark resize post_recv] Operation Remote[BYTES to_bytes from_bytes] Slice }
    rdmalab_verbs::child { Preparation[add_to] }
    rdmalab_verbs::host { obey_memlock_limit in_child make_real_time cycle_vmalloc
        declare_random_pool_full hypervisor cycles }
    rdmatrace { command main }
    rdmatrace::bundle { Command[run] }
    rdmatrace::bundle::format { SCHEMA Part Host Limit Process Device Port Gid }
    rdmatrace::cause { CAUSES Cause all Facts diagnose address }
    rdmatrace::code { plain_name }
    rdmatrace::code::body { Place FIRST_SLOT PLACES Operand Condition Effect Target Flow Instruction
        Body[of after_call] result_register }
    rdmatrace::code::failures { Convention Outcomes[may_fail must_fail] Holds Exit Failure
        Call[propagates] Failures find }
    rdmatrace::code::file { module_name read Catalogue[of files] }
    rdmatrace::code::module { Address[section offset plus] Arch Symbol Reference Section
        Module[parse section_bytes bytes dependencies references function_at object_at describe
        probe_place is_patched] BadModule BUILD_ID }
    rdmatrace::errno { MAX_ERRNO Errno[from_return named] UnknownErrno }
    rdmatrace::error { Result Error[exit_code] }
    rdmatrace::export { Format Output }
    rdmatrace::export::metrics { Tally Shared[tally] parse_address serve }
    rdmatrace::host { now_ns }
    rdmatrace::host::cgroup { identify Paths[get] }
    rdmatrace::host::gid { Gid is_roce read lacks_route is_rdma_address }
    rdmatrace::host::modules { Loaded find loaded core_types layout folders read_stack
        section_addresses }
    rdmatrace::host::nldev { DEVICE_INDEX DEVICE_NAME Scope ask device_index attribute entries text
        }
    rdmatrace::host::preflight { btf tracing missing_device }
    rdmatrace::host::restrack { TRACKED counts totals }
    rdmatrace::incident { Surroundings Assembler text verb_name }
    rdmatrace::incident::atlas { Function Blamed Reason Site Atlas[of function_at forget distrust]
        Placement[address start] }
    rdmatrace::incident::benign { probe INLINE_PROBE may_probe_inline inline_shrink }
    rdmatrace::incident::fold { Retries Folder[is_idle] }
    rdmatrace::incident::origin { Seen Origin }
    rdmatrace::ledger { Account[registered_bytes] KernelCounts Ledger[accounts forget] }
    rdmatrace::plan { Entry ENTRIES CLEANUP ProbeKind Culprit Explanation Probe Decision Plan[of
        probes fallible] }
    rdmatrace::plan::methods { defined_by }
    rdmatrace::plan::offline { read_types read_stack }
    rdmatrace::plan::show { Shown[of] }
    rdmatrace::plan::stack { DISPATCHER CORE Layout[read new] FunctionId Callee Stack[with_layout
        link warn_of_unread name is_core functions callee runs] }
    rdmatrace::plan::survey { Survey[of convention tail_callers] }
    rdmatrace::record { SCHEMA Evidence Record Stats ProbeUsage Caller Incident Mismatch
        MismatchKind }
    rdmatrace::verb { of names numbered entry COMPOSITE is_part_of }
}

const _: fn(&rdmalab::result::Folder, &rdmalab::result::Report) -> rdmalab::error::Result<()> =
    rdmalab::result::Folder::finish;

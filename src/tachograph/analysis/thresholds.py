"""Every number by which a record is judged, for the verdict and the recorder's live warnings alike.

A name ends in its unit. A SHARE is a fraction, and a RATIO a multiple, of what its comment says.
"""

from tachograph.common.units import GIB, HOUR, KIB, MIB, MINUTE

# Reading a record

RESOLUTION_SECONDS = 0.001  # of a record's times
MAX_KILLS_READ_WHOLE = 20  # of a long run, the samples around only its latest kills are all read
AROUND_KILL_SECONDS = 3  # on either side, for the sample before it and the one that shows it
MAX_KILLS_WITH_LEAD, BEFORE_LAST_KILLS_SECONDS = 3, 200  # the longest spike, and the calm before it
SUMMARY_SECONDS = 30  # of samples in one row: it blurs an episode's edges, and three days make 8,640 rows
UNSUMMARIZED_SECONDS = 5 * MINUTE  # at the end, where a few seconds can explain a failure
UNWATCHED_SECONDS = MINUTE  # with no sample for longer, the recorder was stopped, perhaps along with the job
TEARDOWN_SECONDS = 10  # a large process is slow to die, and its job or container ends only after it
LAST_MOMENTS_SECONDS = 10  # readings this near the end can show what the job ran out of
SAMPLING_GAP_SECONDS, SAMPLING_GAP_INTERVALS = 2, 2  # together, more than any delay: sampling had ended
UNSAMPLED_PEAK_RATIO = 1.2  # of the sampled peak; less is only the difference between two ways to count
RECORDER_BYTES = 32 * MIB  # the most that our own processes add to a cgroup

# Full memory

HOST_FULL_SHARE = 0.05  # of its memory, still available
HOST_TIGHT_SHARE = 0.1  # the same, where a kill or stalled tasks also show a shortage
JOB_FILLS_HOST_SHARE = 0.8  # of the host; its own figure can lag on a machine that is thrashing
HOST_STALLED_SHARE = 0.1  # of the time, in which some task waited for memory
HOST_PRESSURE_SECONDS = 3  # less is one allocation's reclaim
MOSTLY_OURS_SHARE = 0.5  # of the host's used memory; then the job, and not its neighbours, must shrink
USABLE_SHARE = 0.98  # of a limit: page tables and the last of the cache take the rest
NEAR_LIMIT_SHARE = 0.85  # of a limit; a job this full can reach it between two samples
AT_LIMIT_MARGIN_SECONDS = 1  # in the last of these before a kill, the victim may be letting go
AT_LIMIT_MIN_SECONDS = 3  # less is the ordinary way to a kill, and not worth telling
AT_LIMIT_MAX_SECONDS = HOUR  # a job that sat there for longer was living with its limit

# Start-up: imports grow a process steadily too

STARTUP_MAPPING_SECONDS = 60  # files that are mapped later are data
STARTUP_IMPORTING_SECONDS = 120  # as the heap sampler sees it, which can tell imports from data
STARTUP_SLACK_BYTES = 8 * MIB  # less than any library that matters
STARTUP_MAPPED_SLACK_SHARE = 0.2  # of all that is mapped; the last of it is touched by the first steps
STARTUP_IMPORTED_SLACK_SHARE = 0.1  # of all that imports hold; some libraries import more on first use

# A steady trend in a series

# How many steps, and the least share of a typical rise that each must have. A leak of a few epochs
# has too few stairs for seven steps, but they are all alike.
TREND_EVENNESS = ((7, 0.3), (5, 0.75))
TREND_EVENNESS_WITH_PAUSE = (15, 0.3)  # finer steps, so that those of the pause can be left out
TREND_MIN_POINTS = 8  # the edges of seven steps
TREND_FIRST_STEP_RATIO = 2  # of a typical rise; more is the end of a warm-up
TREND_JUMP_RATIO = 2.5  # of a typical rise; more is a one-off jump, and no part of the rate
TREND_WHOLE_SHARE = 2 / 3  # of the series; a stretch this long cannot be one tooth among others
TOOTH_LOOKBACK_RATIO = 3  # of the stretch's length, in which an earlier tooth is looked for
TOOTH_FALL_SHARE = 1 / 4  # of the gain; an earlier fall this large shows a sawtooth
TOOTH_HEIGHT_SHARE = 1 / 2  # of the gain; so does having been that much higher before
PAUSE_TYPICAL_QUANTILE = 2 / 3  # among the rises, since a pause pulls the median down
PAUSE_MAX_SHARE = 2 / 5  # of the stretch
PAUSE_MIN_STEPS_BEFORE = 2  # or it is the level before the growth
# The stretches that are tried start at first close together, and then further apart.
WINDOW_MIN_STEP_SHARE, WINDOW_STEP_SHARE, WINDOW_MAX_STEP_SHARE = 0.001, 0.5, 0.1  # of all, skipped, left

# Memory growth. At the limit it is what matters; elsewhere it may be warm-up, and must last longer.

GROWTH_SECONDS = (4, HOUR)  # the bounds of the next
GROWTH_RUN_SHARE = 1 / 2  # of the run, for which it must last
GROWTH_BYTES, GROWTH_LEVEL_SHARE = 64 * MIB, 1 / 20  # the least gain, and its share of the final level
GROWTH_AT_LIMIT_SECONDS = (1.5, 10 * MINUTE)
GROWTH_AT_LIMIT_RUN_SHARE = 1 / 4
GROWTH_AT_LIMIT_BYTES, GROWTH_AT_LIMIT_LEVEL_SHARE = 16 * MIB, 1 / 10
EXIT_FREEING_SECONDS, EXIT_FREEING_RUN_SHARE = (2, MINUTE), 1 / 20  # in which a job frees its memory
SAME_LEVEL_SHARE = 0.99  # of the highest of some samples; the rest is noise
RECLAIM_SECONDS, RECLAIM_LEVEL_SHARE = 3, 0.97  # before a kill, growth slows while code is evicted
GROWTH_FROM_START_SHARE = 1 / 20  # of its length; growth that begins sooner is there from the start
GROWTH_NEAR_SHARE = 1 / 4  # of its length; a kill or a spike this near to its edge is part of it
GROWER_SHARE = 1 / 2  # of the gain, for one process to be named
COPIES_EXPLAIN_GROWTH_SHARE = 1 / 2  # of the gain; then it is copy-on-write, and no leak
RESERVATION_SHARE = 0.7  # of the later gain, in blocks that were allocated earlier
RESERVATION_BLOCK_SHARE = 1 / 20  # of the gain, for a block to count as one of those
HEAP_TREND_JOB_SHARE = 1 / 4  # of a trend in the heap, that the job must gain too; or it only changed hands
HEAP_TREND_WARMUP_SHARE = 1 / 5  # of the run

# Whether allocations pile up

ACCUMULATION_LOOKS = 24  # at the heap, over a trend or a run
LOOK_STEP_SHARE, LOOK_MIN_SECONDS = 1 / 8, 0.1  # of the time to the end, between looks; the fastest sampling
TOOTH_LOOKS = 12  # at the highest moments of the run
RELEASE_SHARE = 0.4  # of the most that a line held; under a half, which a growing array drops to
GROWER_MIN_SHARE = 1 / 500  # of the largest holder; smaller ones are not worth the time
EVEN_RISE_STEPS, EVEN_RISE_RATIO = 5, (0.35, 2.2)  # of the mean step; a growing array's copies slow it down
EVEN_RISE_OCCASIONS, OCCASIONS_APART_SHARE = 5, 1 / 8  # of the stretch; a job may keep three checkpoints
SEVERAL_ALLOCATIONS = 3  # fewer are a block that is being filled, and its copy
MANY_ALLOCATIONS = 8  # fewer may be the shards or the stages of one piece of work
LONG_TREND_RUN_SHARE = 1 / 2  # of the run; or as long as any growth need be
STEPS_EXPLAIN_SHARE = 1 / 2  # of a trend, gained in single steps of different lines; then it is no growth
STILL_RISING_TREND_SHARE, STILL_RISING_SHARE = 1 / 4, 1 / 50  # its last part, and of a line's gain in that
JUMP_SHARE = 0.8  # of a line's gain, between two snapshots or in that last part
UNSEEN_SHARE = 1 / 2  # of a trend; between snapshots this far apart, a jump may have been a slope
COPY_BYTES_PER_SECOND, COPY_SECONDS = 400 * MIB, (0.75, 5)  # a rise this fast and this brief is one copy

# The live warning of growth

FORECAST_LIMIT_SHARE = 1 / 2  # of the limit, in use; further from it, much can change
FORECAST_SECONDS, FORECAST_RUN_SHARE = (3, 10 * MINUTE), 1 / 4  # for which growth must have lasted
FORECAST_GAIN_SHARE = 1 / 20  # of the limit
FORECAST_HORIZON_RATIO = 2  # of the time that was seen; a trend is not believed further ahead

# A spike before a kill

SPIKE_MAX_SECONDS = 60  # a longer rise is growth
SPIKE_RISE_SHARE = 1 / 10  # of the peak
SPIKE_CALM_RATIO, SPIKE_CALM_SECONDS, SPIKE_CALM_SAMPLES = 2, 0.5, 2  # of the rise's length, before it
SPIKE_UNREST_SHARE = 1 / 4  # of the rise, by which that calm may vary
SPIKE_UNREST_DIGITS = 2  # starts that are as calm to this precision are equal, and the latest is taken
SPIKE_GROWTH_SHARE = 1 / 4  # of the rise; a growing array is copied, so its last rise is more than its gain
BEFORE_KILL_SECONDS = 1  # with an interval, far enough back for a sample that shows the victim whole

# Copy-on-write

COPIED_BYTES, COPIED_PEAK_SHARE = 64 * MIB, 1 / 8  # every forked interpreter copies a little
COPIES_OF_FREED_SHARE = 1 / 2  # of the copies; so much free heap may be what was copied
SHARER_BYTES = 16 * MIB  # a short-lived helper must not look like a new set of workers

# Freed memory that the allocator keeps

RETAINED_BYTES, RETAINED_SHARE = 100 * MIB, 0.4  # of the job's memory; glibc always keeps some
RETAINED_SECONDS = 1  # a job that has just freed its data on the way out has lost nothing by it
RETAINED_TEARDOWN_SECONDS, RETAINED_TEARDOWN_SHARE = 5, 0.9  # of the most; under that, it is leaving

# Episodes

# For which a share must hold. In days of running, a checkpoint and an evaluation will come together.
EPISODE_SECONDS = 8 * MINUTE
CALM_SECONDS, CALM_SHARE = 2 * MINUTE, 1 / 2  # of the share that counts; so long under that ends an episode
WATCHED_SHARE = 1 / 2  # of a stretch, that samples must stand for

# Stalls

IDLE_CPU_MS_PER_SECOND, IDLE_CPU_BURST_MS = 20, 40  # pools and watchdogs poll
IDLE_MEMORY_BYTES = 4 * MIB  # by which an idle job's memory may drift
STALL_SECONDS = 5 * MINUTE  # longer than jobs sleep on purpose
STALL_BEFORE_FAILURE_SECONDS = 5  # the failure is the evidence that the wait mattered
STALL_MIN_SAMPLES = 3  # if one of them was late; fewer show little but the delay
SPIN_SECONDS, SPIN_BEFORE_FAILURE_SECONDS = 2 * MINUTE, 10  # the same, for a job that is busy but silent
SPIN_SILENCE_RATIO = 10  # of its longest earlier silence
SPIN_USUAL_SILENCE_SECONDS = 1  # what sampling cannot tell from no silence at all
SPIN_MIN_SIGNS = 5  # of I/O before it, or the job has no habit to break
SPIN_CORE_SHARE = 1 / 4  # of one core, for a job to be busy
RUNNABLE_SHARE = 1 / 2  # of the time; under a quota or on a busy host it gets little CPU, but wants it
HOST_BUSY_SHARE = 0.9  # of all its cores' time; then threads wait for a core
BUSY_HOST_IDLE_CPU_MS_PER_SECOND = 5  # there, more may be all that a working thread could get
CPU_STARVED_RUNNABLE_SHARE = 0.9  # of a stall, in which a process was ready to run
STALL_SAMPLE_LAG_SECONDS = 0.5  # a sample this near to a failure already shows the failing
STALL_LAST_SAMPLE_SECONDS = 10  # by which the last sample may come before the failure
STALL_STACKS_LAG_SECONDS = 1  # a capture is dated when py-spy has answered
WAKING_SECONDS, WAKING_CPU_SECONDS = 3, 0.25  # from a time-out to its error, on a busy machine

# A standstill, in which no step is made and no main thread moves. A long one is a hang.

STANDSTILL_SECONDS, STANDSTILL_RATIO = 5, 3  # of the longest earlier one; a job may print rarely
STALL_CHATTER_BYTES_PER_SECOND = 16 * KIB  # of I/O, once a job has shown steps; a tracker moves less
STALL_GPU_MEMORY_PERCENT = 5  # of the time, in which its memory is read; a kernel that only waits reads none
STANDSTILL_CORES = 0.1  # a tracker and a launcher take less
SPINNING_RANK_CORES = 2.2  # its main thread, and the library's proxy
DELIBERATE_SLEEP_SECONDS = MINUTE  # in one call; a loop that polls sleeps for less

# Where the time went

MAIN_LIFE_SHARE, MAIN_LIFE_SECONDS = 1 / 10, 5 * MINUTE  # of the run; a process that lives less is a helper
DELEGATING_SHARE = 0.7  # of its time, in which a process waits for its children; then they are the job
TIME_SLICES = (24, 600)  # of a run. The most tell eight minutes apart in three days.
TIME_SLICES_IN_ALL = 20_000  # over all ranks, which bounds the time of a verdict
LOST_SECONDS = 4  # less is not worth a word, whatever its share
LINE_SHARE = 1 / 4  # of what is to be explained, for one line to be blamed
HOTSPOT_SHARE, NOTABLE_HOTSPOT_SHARE, NOTABLE_RUN_SECONDS = 1 / 100, 1 / 3, 10  # to list; to mention
STEP_MOVES = 4  # a counter that moved less often has no rate
STEP_SPAN_SHARE = 0.8  # of the longest time in which any site was called, for a site to be in the loop
STEP_CALLS_RATIO = 64  # of the rarest site in the loop; one that is rarer still only logs
MARKS_PER_SECOND = 9  # from there on, some were dropped
RHYTHM_TURNS, RHYTHM_SAMPLES, RHYTHM_SPREAD = 8, 5, 0.25  # in each turn; deviation over the mean
RHYTHM_LOOP_SHARE = 0.9  # of the samples, that must lie in one function
INPUT_BOUND_SHARE = 0.3  # of the loop's time
GPU_KEPT_BUSY_PERCENT = 80  # then the host is only running ahead of it
WORKERS_BUSY_SHARE = 1 / 2  # of their time; with less, the wait is not for their work
STRAGGLER_SHARE = 0.2  # of the time, that its peers wait for more than it does
STRAGGLER_ERRORS = 4  # standard errors of that difference, since one of a thousand ranks will stand out
STRAGGLER_COLLECTIVES = 10  # in that time; with fewer it is one long wait
STEP_SPACING_SECONDS = 1  # several times the wait between two reads of the output
SLOWDOWN_RATIO = 1.5  # of the earlier time of a step
SLOWDOWN_WINDOWS, SLOWDOWN_WINDOW_SECONDS = 12, (1, 4 * MINUTE)
SLOWDOWN_RUN_SHARE = 1 / 4  # of the loop's time, or `EPISODE_SECONDS`; also the part that sets the pace
MIN_PAUSES, PAUSE_SECONDS, PAUSES_SHARE = 3, 1.5, (0.2, 0.9)  # of the loop's time
PAUSE_ON_SHARE, PAUSE_OFF_SHARE, PAUSE_CORE_SHARE = 0.25, 0.02, 0.9  # of a slice, at the line
PAUSE_OFF_TIME_SHARE, PAUSE_COVERED_SHARE = 0.1, 0.75  # of a stretch; of the line's time in it
PAUSE_STEP_RATIO, PAUSE_STEPS_BETWEEN = 1 / 4, 3  # of the usual rate; for the counter to be fine enough
PAUSE_STRETCH_SECONDS = (2 * HOUR, MINUTE)  # at the end, where the record is finer
CONTENTION_SHARE, CONTENTION_CORES = 1 / 3, 0.3  # of the time that threads wanted a core; the least demand
CONTENTION_OWN_SHARE = 0.7  # of the cores, that the job itself used
POOL_CORES, POOLS_DEMAND_RATIO = 1.4, 1.4  # that a process with a pool of threads wants; of the cores, in all
PROCESSES_DEMAND_RATIO = 4  # of the cores; fewer processes of one thread each only take turns
NEIGHBOUR_LOST_SECONDS = 8
CONTENTION_RUN_SHARE = 1 / 10  # that it must cost a short run; imports alone may be crowded
NAN_VALUES = 3  # in a row, up to the end; a loss scaler gets over fewer
WHEREABOUTS_SECONDS, WHEREABOUTS_SHARE = 10, 0.8  # before a moment; of that, for one line to stand for it
BEFORE_ERROR_SECONDS = 1  # a traceback is printed a little after its wait has ended
WORKING_SHARE = 0.03  # of the time that a thread ran or slept; one that polls runs less
BLOCKED_SECONDS = 2  # without waking
COLLECTIVES_LAG_SECONDS = 40  # by which the snapshot of a rank's last calls may follow them

# Waiting for storage, and for CPU

DISK_WAIT_SHARE, DISK_WAIT_SECONDS, DISK_WAIT_SAMPLES = 0.5, 4, 4  # of the time; less is loading or chance
DISK_WAIT_UNBROKEN_SECONDS = MINUTE  # matters however long the run
DISK_WAIT_UNBROKEN_SAMPLES = 10  # a few that are far apart say little of the time between them
THROTTLED_SECONDS, THROTTLED_SHARE = 1, 1 / 4  # of the time, in periods that used the quota up
# Of one core's time. A job that only just fills its quota is throttled in every period, and loses nothing.
THROTTLED_WAIT_SECONDS, THROTTLED_WAIT_SHARE = 0.5, 1 / 10
THROTTLED_IDLE_CORES = 0.02  # an idle job lost nothing to whoever used the quota
THROTTLED_BY_OTHERS_SHARE = 1 / 2  # of the quota in those periods; a job that used less was not the user

# GPUs

GPU_STARVED_PERCENT = 30  # mean utilization; small models run not far above it
GPU_STARVED_SECONDS = 10  # NVML averages over up to a second
GPU_STARVED_DISK_SHARE, GPU_STARVED_CORES = 0.5, 0.7  # what the job must have been doing instead
GPU_STARVED_THROTTLED_SHARE = 1 / 2  # of the time, in an episode of CPU throttling, for that to be why
GPU_THROTTLED_SHARE, GPU_THROTTLED_SECONDS = 0.2, 3  # of the job's time on it; brief dips are normal
GPU_POWER_CAPPED_CLOCK_SHARE = 1 / 2  # of its top clock; a healthy one may fall to its base clock, just above
GPU_SLOT_POWER_MW, GPU_SLOT_POWERED_CLOCK_SHARE = 75_000, 1 / 3  # the base clock of a T4 or an L4 is lower
GPU_USED_SECONDS = 10  # before a fault, since a faulty GPU lists no processes
GPU_FAULT_NOTICED_SECONDS = 60  # from a fault to the job's end
GPU_FAULT_TIMEOUT_SECONDS = 1900  # the same with a CUDA or NCCL error: collectives wait for 30 min
GPU_ROUNDING_BYTES = 32 * MIB  # allocators ask the driver for a little more than they say
GPU_NEAR_POOL_SHARE = 0.9  # of a share's pool, since the last reading is from before the failure
GPU_PRINTED_SHARE = 1 / 100  # a size in an error has three digits or more
GPU_LAST_SECONDS = 30  # ranks that fail or end this close together do so for one reason
GPU_GROWTH_BYTES, GPU_GROWTH_LEVEL_SHARE = (
    64 * MIB,
    1 / 20,
)  # the least gain, and its share of the final level
GPU_GROWTH_LOOKS, GPU_GROWTH_MIN_SNAPSHOTS = 12, 3  # at the lines, over a trend
GPU_RISERS_SHARE = 1 / 4  # of a trend; lines' floors are compared from its first third to its last
GPU_GROWTH_PASSES = 4  # in a row that each began with more; a first step or two may build caches
GPU_USUAL_PASSES = 3  # at one level, after which a line has a usual size
GPU_EXCESS_SHARE = 1 / 50  # of all that was wanted, beyond lines' earlier most, for a batch to be larger
GPU_FRAGMENTED_SHARE = 1 / 10  # of what is reserved, that is unused; a healthy allocator has some percent
GPU_OUTSIDE_SHARE = 1 / 4  # of a card; CUDA's context and libraries take less
GPU_CULPRIT_SHARE = 1 / 10  # of the first culprit's bytes
GPU_WATCHED_SHARE = 1 / 2  # of the samples, that must show who was on it; NVML may be slow to start
GPU_UNUSED_SECONDS = 2  # of a run that has ended; CUDA takes about one to start
GPU_UNUSED_LIVE_SECONDS = 10 * MINUTE  # of one that has not, since it may be preparing its data
GPU_FULL_SHARE = 0.95  # of a card; and the rest of it is too little to blame a neighbour for

# Whose OOM kill it was

GROUP_KILL_SECONDS = 2  # from the kill that the kernel chose to the last of its group
SAME_KILL_SECONDS = 10  # the log can name one victim twice
PROBE_LAG_SECONDS = 2  # by which one probe's reading may trail another's, or a death its signal
DYING_SECONDS = 0.5  # until a killed process is seen to have let go of its memory
SAME_MOMENT_SECONDS = 0.3  # the readings of one sample, or of the heap beside it, are this far apart
LIMIT_HIT_SECONDS = 1  # before a kill, in which the limit's counter must have risen
CERTAIN_VICTIM_SHARE = 1 / 2  # of the limit: the kernel picks the largest process, and none is larger
TOO_SMALL_VICTIM_SHARE = 1 / 4  # of what the kill freed; processes that never held more were not it
FLAGGED_AT_LIMIT_SHARE = 0.9  # of the limit; with less, a full host may have been the reason
FLAGGED_BELOW_LIMIT_SHARE = 1 / 2  # of the limit; with less, it was
FLAGGED_LAST_SAMPLES = 2  # the very last may show the victim already empty
MONITOR_DYING_SECONDS = 10  # from Ray's or Dask's message to the end of the worker that it names
NEARBY_KILL_SECONDS = 10  # a kill this near to a SIGKILL is worth a mention
SAME_LIMIT_BYTES = MIB  # the kernel rounds a limit to pages
MINOR_SHARE = 1 / 2  # of the limit; what held less than this did not fill it
FILES_SHARE, NEIGHBOURS_SHARE = 1 / 10, 1 / 4  # of the limit, for tmpfs or others to be part of the reason
REST_OF_HOST_SHARE = 1 / 2  # of the host, for the same

# Whether a worker's death failed the job

AT_ONCE_SECONDS = 3  # a parent that waits for it needs no longer to exit
NOTICED_SECONDS = 60  # for one that polls, and says so in its error
MAX_DEATHS = 50  # of the latest; each is compared with the output that came after it
WAITING_CORE_SHARE = 0.05  # a pool waits for a dead worker until its time-out, doing nothing

# The job's output

SAME_INSTANT_SECONDS = 0.15  # two streams keep no common order within this, since a file is read in turns
TRACEBACK_PAUSE_SECONDS = 5  # between two lines of one traceback, on a busy machine
OUTPUT_TAIL_BYTES, OUTPUT_TAIL_SEGMENTS = 512 * KIB, 2  # holds the tracebacks of a node's ranks
OUTPUT_TAIL_LINES = 5000  # of those bytes; each is matched against many patterns
MAX_MESSAGES = 200  # of the latest errors; each is compared with what came after it
MAX_LINE_BYTES, MAX_QUOTE_CHARACTERS = 2000, 300  # the rest is data
MAX_RECOVERY_CHARACTERS = 150  # a longer line only happens to hold such a word
MAX_MONITOR_MESSAGE_BYTES = 600  # up to the victim's pid
ROUTINE_LINES = 3  # of one shape; fewer are no loop
MAX_GOODBYE_LINES = 50  # more, and not known for a goodbye, come from work
USUAL_SILENCE_LINES, STOPPED_SILENCE_RATIO = 10, 2  # of the longest gap among the last lines of work
EXIT_SECONDS, EXIT_SECONDS_PER_GIB = 2, 0.5  # from an error to the exit, which frees memory
EXIT_WAITING_SECONDS = 120  # the same, for a job that joins its threads or ends its other ranks
EXIT_MAX_SECONDS = HOUR  # the same, where the exit code bears the error out: a tracker may upload for long
EXIT_CPU_SECONDS_PER_PROCESS, EXIT_CPU_SECONDS_PER_GIB = 2, 1  # more is work, and not teardown
HANDLED_ERROR_SECONDS, HANDLED_ERROR_LINES = 2, 2  # a job logs an error, says one more thing, and leaves
MAX_HANDLED_ERRORS = 20
OTHER_RANKS_SECONDS = 3  # for which a node's other ranks may still print after one has failed
COLLECTIVE_MAX_SECONDS = 3600  # twice the time-out of PyTorch's collectives

# Signals, limits and nodes

SIGNAL_GRACE_SECONDS = 120  # longer than schedulers wait between SIGTERM and SIGKILL
STOP_OVERRUN_SECONDS = 60  # beyond its grace, for a job that is slow to die of SIGKILL
CTRL_C_SECONDS = 10  # a job that leaves quietly this soon afterwards obeyed it
SLURM_EARLY_SECONDS, SLURM_LATE_SECONDS = 5, 300  # Slurm looks only now and then, and may allow an overrun
SLURM_UNSEEN_SECONDS = 15  # beyond its interval, by which the last sample may precede Slurm's SIGKILL
SLURM_NODE_FAILURE_SECONDS = 600  # twice Slurm's usual wait for a silent node; its word can come this late
CLOCK_SKEW_SECONDS = 1  # clocks that nothing has compared may well be this far apart
FD_FULL_SHARE = 0.9  # of the limit; then a handled error is believed too
FD_NOTABLE_SHARE = 0.5  # of the limit, for the count to be worth telling
PID_REFUSAL_SECONDS = 30  # before the end; an earlier refusal was survived
SHM_FULL_SHARE = 0.98  # of /dev/shm
SHM_FILLING_SHARE = 1 / 2  # of it: it fills and empties between samples, so it is rarely seen full
SHM_DISK_SAMPLES = 3  # the last ones, that must show room on every disk
DISK_FULL_BYTES, DISK_FULL_SHARE = (64 * KIB, 16 * MIB), 1 / 1000  # of its size: the last blocks go unused
DISK_INSTANT_JOB_SECONDS = 1  # a shorter job is not seen to write anywhere

# The heap at a kill

HEAP_BEFORE_KILL_SECONDS, HEAP_AFTER_KILL_SECONDS = 3, 60  # in which the victim's last snapshot lies
HEAP_LAST_SNAPSHOTS = 3  # by the last of them, the victim may be letting go of its memory
KILL_IS_PEAK_SHARE = 0.95  # of the fullest snapshot, where the one at the kill knows more
STALE_HEAP_SHARE = 1 / 2  # of the victim's size; a snapshot with less is from long before
IN_FLIGHT_SECONDS, IN_FLIGHT_BYTES = 1.5, 16 * MIB  # a block this new, with this much untouched
FILLING_SECONDS, FILLING_SHARE = 5, 1 / 10  # of the job's memory, both touched and yet to be
RESIDENCY_ERROR_BYTES = 16 * MIB  # by which our estimates can exceed the kernel's count
OLD_BLOCK_BYTES, OLD_BLOCK_SHARE = 32 * MIB, 1 / 2  # of an unseen gain, to be laid on an old reservation

# Which lines to blame

CULPRIT_BYTES, CULPRIT_SHARE = 4 * MIB, 1 / 10  # of what is to be explained, for one line
HOLDERS_EXPLAIN_SHARE = 1 / 2  # of all memory, for all lines together
# Of a rise. Each block that leaks can pin freed ones around it, so the lines need not explain it all.
RISE_EXPLAIN_SHARE = 1 / 4
BLAME_GROWTH_SHARE = 1 / 2  # its later part; a dataset that was loaded early is no leak
FREELIST_SHARE = 1 / 2  # of a line, in small objects, before its rise is doubted
NON_FREELIST_SHARE = 1 / 200  # of a line: whatever keeps small objects has at least their container
UNTOUCHED_RATIO = 1.25  # of what is resident; a larger request is worth telling
OPEN_ENDED_SHARE = 1 / 2  # of the job's memory, gained by one line; a copy is no larger than its original

# The recorder's own memory

FOOTPRINT_NOTABLE_SHARE, FOOTPRINT_MAJOR_SHARE = 1 / 50, 1 / 5  # of the limit: to tell of it; as a reason
FIRST_RELEASE_HEAP_FILE_BYTES = 3_477_504
HEAP_FILES_ERROR_SHARE = 1 / 4  # of their size, since processes start while a sample is being read

# What to ask for next time

MEMORY_HEADROOM_RATIO = 1.25  # of the peak
AFTER_KILL_RATIO = 1.5  # of the limit that was hit: a next try, and not a measurement
IN_FLIGHT_HEADROOM_RATIO = 1.15  # of what it would have held
IN_FLIGHT_SUGGESTION_SECONDS = 60  # a block that was asked for earlier was not being filled
MAPPED_CODE_BYTES, MAPPED_CODE_SAMPLES = GIB, 50  # code must stay in memory; a mapped dataset need not
GPU_HEADROOM_RATIO = 1.15  # of the peak
GPU_CONTEXT_BYTES = GIB  # what a share keeps back from the framework
CPU_QUANTILE, CPU_STEP_SECONDS = 0.9, 1  # the share of the seconds whose use the suggestion covers
CPU_SLACK_CORES = 0.1  # by which use may pass a whole number, and not be rounded up
SHM_HEADROOM_RATIO = 2  # it fills and empties between samples
SHM_USED_BYTES = MIB  # less is only semaphores
SHM_AFTER_FULL_BYTES = GIB  # twice Docker's 64 MiB would fill again
ROUNDING_BYTES, COARSE_ROUNDING_BYTES, COARSE_ABOVE_BYTES = 64 * MIB, GIB, 2 * GIB  # as people type sizes
SLOW_END_SECONDS = 2  # from a kill to the end of the job, for both times to be told

# Comparing two runs

DIFF_LINE_SHARE = 1 / 4  # of the larger amount. The same work takes a fifth longer on a busy machine.
DIFF_WHOLE_SHARE = 1 / 20  # of all that was measured
DIFF_FIGURE_SHARE = 1 / 6  # of the larger step time, duration or peak
DIFF_BYTES, DIFF_SECONDS = 32 * MIB, 1
DIFF_DURATION_SECONDS = 5  # starting takes that much longer with a cold disk
DIFF_SAMPLE_SECONDS, DIFF_DEVIATIONS = 0.1, 3.5  # what one stack stands for; of its sampling error

//! The daemon: starts the sources and the outputs, and runs the loop between them.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use gpuwatch_core::engine::{Engine, TICK, Tracked};
use gpuwatch_core::filter::{Filter, Viewer};
use gpuwatch_core::incident::Kind;
use gpuwatch_core::observation::{Observation, Source, SourceState};
use libsystemd::daemon::{NotifyState, notify, watchdog_enabled};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Notify, Semaphore, broadcast, mpsc, watch};
use tokio::time::{sleep_until, timeout};

use crate::config::Config;
use crate::ledger::{Ledger, RECENT_INCIDENTS};
use crate::outputs::{http, journal};
use crate::pipeline::Pipeline;
use crate::recording::{Recorder, Replay};
use crate::shared::{RELEASED, Setup, Shared};
use crate::sources::exits::Connector;
use crate::sources::kernel_log::{self, Start};
use crate::sources::nvml::{Orders, Supervisor};
use crate::sources::{self, Batch, Feed, jobs, processes};
use crate::store::{Reader, Store, Writer};
use crate::{clock, control, paths, privileges, reload};

const PORT: u16 = 19400;
/// Not the usual port, so that no Prometheus takes a replay's faults for real.
const REPLAY_PORT: u16 = 19401;
/// The sources wait while this many incidents wait for the store.
const MAX_WAITING: usize = 512;
/// While more lines are queued, commits come only this often: each would write the same incidents again.
const STORM_COMMITS: Duration = Duration::from_millis(20);
const BUSY_TICK: Duration = Duration::from_micros(TICK as u64);
/// Waking costs more than a tick does. This is longer than NVML's poll, so that an idle daemon ticks along with that.
const IDLE_TICK: Duration = Duration::from_secs(2);
/// How many changes a follower may fall behind.
const FOLLOW_QUEUE: usize = 2048;
const REPLAY_BATCH: usize = 256;
const PARALLEL_QUERIES: usize = 4;

/// The command line, which outranks the configuration.
#[derive(Debug, Default)]
pub struct Options {
    pub config: Option<PathBuf>,
    pub state_dir: Option<PathBuf>,
    pub socket: Option<PathBuf>,
    pub listen: Option<SocketAddr>,
    pub kernel_log: Option<PathBuf>,
    pub record: Option<PathBuf>,
    pub replay: Option<PathBuf>,
}

pub fn run(options: Options) -> anyhow::Result<()> {
    // A daemon with one thread dead would look healthy. Die whole, and let systemd start it again.
    let print_panic = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        print_panic(panic);
        std::process::abort();
    }));
    let exits = options.replay.is_none().then(Connector::subscribe);
    privileges::give_up(rustix::thread::CapabilitySet::NET_ADMIN)?;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .thread_keep_alive(Duration::from_secs(3600))
        .build()?;
    let outcome = tokio::task::LocalSet::new().block_on(&runtime, start(options, exits));
    // A look into /proc can be stuck for good.
    runtime.shutdown_background();
    journal::flush();
    outcome
}

async fn start(options: Options, exits: Option<Connector>) -> anyhow::Result<()> {
    let replay = options.replay.as_deref().map(Replay::open).transpose()?;
    let config_path = options.config.clone().unwrap_or(paths::CONFIG.into());
    let config = match (&replay, &options.config) {
        (Some(_), None) => Config::default(),
        _ => Config::load(&config_path, options.config.is_some())?,
    };
    // A replay takes no place from the configuration, which describes the real daemon.
    let places = if replay.is_some() { &Config::default() } else { &config };
    let scratch =
        replay.as_ref().map(|_| tempfile::tempdir()).transpose().context("cannot make a folder for the replay")?;
    let state_dir =
        scratch.as_ref().map(|folder| folder.path().into()).or(options.state_dir).or(places.state_dir.clone());
    let state_dir = state_dir.unwrap_or_else(paths::default_state_dir);
    let socket =
        options.socket.or(places.socket.clone()).map_or_else(|| paths::default_socket(replay.is_some()), Ok)?;
    let port = if replay.is_some() { REPLAY_PORT } else { PORT };
    let listen = options.listen.or(places.listen).unwrap_or((Ipv4Addr::LOCALHOST, port).into());
    let kernel_log = options.kernel_log.or(places.kernel_log.clone()).unwrap_or(paths::KERNEL_LOG.into());

    let store = Store::claim(&state_dir)?;
    let (state, open) = store.load()?;
    let control = control::Listener::bind(&socket)?;
    let metrics = std::net::TcpListener::bind(listen)
        .with_context(|| format!("cannot serve metrics at {listen} (choose another address with --listen)"))?;
    let recorder = options.record.as_deref().map(Recorder::create).transpose()?;

    let (feed, inputs) = sources::channel();
    let release = state.release.filter(|_| state.engine.boot_id == clock::boot_id());
    let orders = Orders { settings: config.nvml.clone(), paused: release.map(|_| RELEASED), rescan: false };
    let mut engine = Engine::resume(state.engine.clone(), open);
    engine.thresholds = config.health.clone();
    let shared = Rc::new(Shared {
        pipeline: Pipeline::new(engine, replay.is_none().then(|| feed.clone())),
        nvml: replay.is_none().then(|| Supervisor::spawn(orders, feed.clone())),
        config: RefCell::new(config),
        release: Cell::new(release),
        hooks: Default::default(),
        changes: broadcast::Sender::new(FOLLOW_QUEUE),
        recent: RefCell::new(last_incidents(&store.path).unwrap_or_default()),
        backlog: Default::default(),
        backlog_dropped: Cell::new(0),
        damage_seen: Cell::new(false),
        commit_wanted: Notify::new(),
        stored: watch::Sender::new(true),
        query_slots: Semaphore::new(PARALLEL_QUERIES),
        setup: Setup {
            started: jiff::Timestamp::now(),
            replay: options.replay,
            kernel_log,
            state_dir,
            database: store.path.clone(),
            listen: metrics.local_addr()?,
        },
    });
    if let Some(recorder) = recorder {
        shared.pipeline.record_to(recorder);
    }
    let ledger = Ledger::start(shared.clone(), Writer::new(store, &state), state.position.clone())?;
    match replay {
        Some(replay) => spawn_replay(replay, feed)?,
        None => {
            spawn_sources(&shared, state.position.map_or(Start::Beginning, Start::At), exits, feed)?;
            reload::spawn(shared.clone(), config_path, options.config.is_some())?;
        }
    }
    let serve = || {
        http::spawn(shared.clone(), metrics)?;
        control.spawn(shared.clone())?;
        announce(&shared.setup, &socket);
        Ok(())
    };
    main_loop(&shared, ledger, inputs, serve).await
}

fn last_incidents(database: &Path) -> Option<BTreeMap<u64, Arc<Tracked>>> {
    let reader = Reader::open(database).ok()??;
    let incidents =
        reader.incidents(&reader.find(&Filter::default(), &Viewer::Admin, RECENT_INCIDENTS as u64).ok()?).ok()?;
    Some(
        incidents
            .into_iter()
            .map(|incident| (incident.id, Arc::new(Tracked::new(incident, Default::default()))))
            .collect(),
    )
}

fn spawn_sources(shared: &Rc<Shared>, start: Start, exits: Option<Connector>, feed: Feed) -> anyhow::Result<()> {
    shared.observe(&Observation::Boot { id: clock::boot_id() });
    for source in [Source::KernelLog, Source::Nvml, Source::ProcessExits] {
        shared.set_source(source, SourceState::off("starting"));
    }
    shared.set_source(Source::Processes, processes::visibility());
    kernel_log::spawn(shared.setup.kernel_log.clone(), start, feed.clone())?;
    exits.map(|exits| exits.spawn(feed)).transpose()?;
    jobs::spawn(shared.clone());
    Ok(())
}

fn spawn_replay(replay: Replay, feed: Feed) -> std::io::Result<()> {
    sources::spawn_thread("replay", move || {
        let mut batch = Batch::default();
        let played = replay.play(|at, observation| {
            batch.observations.push((at, observation));
            if batch.observations.len() == REPLAY_BATCH {
                _ = feed.blocking_send(std::mem::take(&mut batch));
            }
        });
        if let Err(error) = played {
            journal::warn(format!("{error:#}; the replay ends there"));
        }
        _ = feed.blocking_send(Batch { caught_up: true, ..batch });
    })
}

fn announce(setup: &Setup, socket: &Path) {
    let places = format!("metrics at http://{}/metrics, control socket at {}", setup.listen, socket.display());
    journal::info(match &setup.replay {
        Some(recording) => format!(
            "ready with a REPLAY of {}, not this machine's faults: {places}. Ctrl-C ends it",
            recording.display()
        ),
        None => format!("ready: {places}, state in {}", setup.state_dir.display()),
    });
    _ = notify(false, &[NotifyState::Ready]);
}

/// `serve` is called once the backlog of the log is stored, so that no counter is ever seen to step back.
async fn main_loop(
    shared: &Rc<Shared>,
    mut ledger: Ledger,
    mut inputs: mpsc::Receiver<Batch>,
    serve: impl FnOnce() -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let (is_live, mut last_tick) = (shared.setup.replay.is_none(), Instant::now());
    let watchdog = watchdog_enabled(false).is_some();
    let (mut serve, mut caught_up) = (Some(serve), false);
    let has_room = || shared.pipeline.engine().waiting() < MAX_WAITING;
    let mut last_offered = Instant::now();
    loop {
        let (mut force, mut source_changed) = (false, false);
        let next_tick = last_tick + if shared.pipeline.engine().awaits_tick() { BUSY_TICK } else { IDLE_TICK };
        tokio::select! {
            Some(batch) = inputs.recv(), if has_room() => {
                shared.stored.send_replace(false);
                for (_, observation) in &batch.observations {
                    if let Observation::Source { source, state } = observation {
                        source_changed |= shared.log_source(*source, state);
                    }
                }
                shared.pipeline.ingest(&batch).await;
                ledger.position = batch.position.or(ledger.position.take());
                force = batch.caught_up && !std::mem::replace(&mut caught_up, true);
            }
            outcome = ledger.finished(), if ledger.is_busy() => outcome?,
            () = shared.commit_wanted.notified() => {}
            () = sleep_until(next_tick.into()), if is_live => {}
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
        }
        // A tick counts the GPUs, which must not wait once NVML is up.
        if is_live && (source_changed || last_tick.elapsed() >= BUSY_TICK) {
            last_tick = Instant::now();
            tick(shared);
            if watchdog {
                _ = notify(false, &[NotifyState::Watchdog]);
            }
        }
        let more_follows = serve.is_none() && has_room() && !inputs.is_empty();
        if !more_follows || last_offered.elapsed() >= STORM_COMMITS {
            ledger.commit(force);
            last_offered = Instant::now();
        }
        if let Some(serve) = serve.take_if(|_| caught_up && !ledger.is_busy()) {
            serve()?;
        }
    }
    _ = notify(false, &[NotifyState::Stopping]);
    stop(shared, &mut ledger).await;
    Ok(())
}

fn tick(shared: &Shared) {
    let now = clock::now();
    shared.pipeline.observe(now, &Observation::Tick);
    if shared.release.get().and_then(|release| release.until).is_some_and(|until| until <= now.timestamp()) {
        shared.set_release(None);
    }
    if let Some(nvml) = &shared.nvml {
        let missing = shared.pipeline.engine().holds_condition(Kind::GpuMissing);
        nvml.order(|orders| orders.rescan = missing);
    }
}

/// Takes under two seconds whatever is stuck. What is not stored by then is read again at the next start.
async fn stop(shared: &Shared, ledger: &mut Ledger) {
    if shared.setup.replay.is_none() {
        shared.pipeline.observe(clock::now(), &Observation::Tick);
    }
    let last_commit = async {
        if ledger.is_busy() {
            ledger.finished().await?;
        }
        ledger.commit(true);
        ledger.finished().await
    };
    let stop_worker = async {
        if let Some(nvml) = &shared.nvml {
            nvml.pause("stopping", Duration::from_secs(1)).await;
        }
    };
    _ = tokio::join!(timeout(Duration::from_secs(1), last_commit), stop_worker);
}

//! The engine, and the looks into /proc that it asks for. The daemon and `gpuwatch run` both feed one.

use std::cell::{Ref, RefCell, RefMut};
use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use gpuwatch_core::engine::Engine;
use gpuwatch_core::observation::Observation;
use gpuwatch_core::time::Moment;
use tokio::sync::oneshot;

use crate::clock;
use crate::outputs::journal;
use crate::recording::Recorder;
use crate::sources::processes::{self, Depth};
use crate::sources::{Batch, Feed};

/// A process can hold the lock that reading its arguments needs. After this long we go on without them.
const LOOK_DEADLINE: Duration = Duration::from_millis(20);
const MAX_STUCK_LOOKS: usize = 16;

pub struct Pipeline {
    engine: RefCell<Engine>,
    recorder: RefCell<Option<Recorder>>,
    /// For looks that end late. Absent in a replay, whose processes are in the recording.
    late: Option<Feed>,
    looking: Arc<Mutex<BTreeSet<(u32, bool)>>>,
}

impl Pipeline {
    pub fn new(engine: Engine, late: Option<Feed>) -> Self {
        Self { engine: RefCell::new(engine), recorder: RefCell::new(None), late, looking: Arc::default() }
    }

    pub(crate) fn record_to(&self, recorder: Recorder) {
        self.recorder.replace(Some(recorder));
    }

    pub fn engine(&self) -> Ref<'_, Engine> {
        self.engine.borrow()
    }

    pub fn engine_mut(&self) -> RefMut<'_, Engine> {
        self.engine.borrow_mut()
    }

    pub fn observe(&self, at: Moment, observation: &Observation) {
        let mut recorder = self.recorder.borrow_mut();
        if let Some(Err(error)) = recorder.as_mut().map(|recorder| recorder.record(at, observation)) {
            journal::warn(format!("the recording has stopped: {error}"));
            *recorder = None;
        }
        self.engine_mut().observe(at, observation);
    }

    pub async fn ingest(&self, batch: &Batch) {
        let mut last = None;
        let lines = batch.observations.iter().filter_map(|(_, observation)| match observation {
            Observation::Kernel(line) => Some(line.message.as_str()),
            _ => None,
        });
        // The lines of a storm differ only after the pid, if at all.
        let heads =
            lines.filter(|message| last.replace(message.get(..64)) != Some(message.get(..64)) || message.len() < 64);
        let latest = batch.observations.iter().map(|(at, _)| at.uptime).max().unwrap_or_default();
        let repeated = self.engine().repeated_pids(latest, heads);
        for pid in repeated {
            self.look(pid, Depth::Identity).await;
        }
        for (at, observation) in &batch.observations {
            self.observe(*at, observation);
        }
        let wanted = self.engine_mut().take_wanted();
        for pid in wanted {
            self.capture(pid).await;
        }
    }

    pub(crate) async fn capture(&self, pid: u32) {
        if !self.look(pid, Depth::Full).await {
            self.look(pid, Depth::Identity).await;
        }
    }

    /// Returns false if the look is stuck.
    async fn look(&self, pid: u32, depth: Depth) -> bool {
        let Some(late) = self.late.as_ref().filter(|_| processes::exists(pid)) else { return true };
        let key = (pid, depth == Depth::Full);
        {
            let mut looking = self.looking.lock().expect("never poisoned");
            if looking.iter().filter(|(_, full)| *full == key.1).count() >= MAX_STUCK_LOOKS || !looking.insert(key) {
                return false;
            }
        }
        let (answer, mut answered) = oneshot::channel();
        let (late, looking) = (late.clone(), self.looking.clone());
        tokio::task::spawn_blocking(move || {
            let at = clock::now();
            let seen = processes::capture(pid, depth).map(|capture| (at, Observation::Process(Box::new(capture))));
            looking.lock().expect("never poisoned").remove(&key);
            if let Err(Some(seen)) = answer.send(seen) {
                _ = late.blocking_send(Batch { observations: vec![seen], ..Batch::default() });
            }
        });
        let seen = tokio::time::timeout(LOOK_DEADLINE, &mut answered).await.ok().and_then(Result::ok).or_else(|| {
            answered.close();
            answered.try_recv().ok()
        });
        if let Some(Some((at, observation))) = &seen {
            self.observe(*at, observation);
        }
        seen.is_some()
    }
}

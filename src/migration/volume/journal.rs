//! Which volumes' movers keep a journal. Its watches come out of a node's limit, which the kubelet shares.

use futures::FutureExt;

use super::commands::Pass;
use crate::api::Object;
use crate::migration::claim::Claim;
use crate::migration::movers::Movers;
use crate::mover::{Journalling, PassReport};
use crate::supervision::Permit;

#[derive(Default)]
pub struct Journal {
    /// For the nodes of both movers, or none.
    pub permits: Vec<Permit>,
    /// As the last pass counted them.
    files: u64,
    /// A pod that has used the claim on another node than the sender's.
    remote_writer: Option<String>,
    /// Why a final pass over many files looked at them all.
    pub note: Option<String>,
}

impl Journal {
    /// What the movers are to do in this pass. `users` are the pods that have the source's claim.
    pub fn plan(&mut self, claim: &Claim, movers: &Movers, users: &[Object], pass: &Pass) -> Journalling {
        let senders_node = movers.senders_pod.text("/spec/nodeName");
        let is_remote = |pod: &&Object| !["", senders_node].contains(&pod.text("/spec/nodeName"));
        self.remote_writer =
            self.remote_writer.take().or(users.iter().find(is_remote).map(|pod| pod.name().to_owned()));
        if self.remote_writer.is_some() {
            self.permits.clear();
            return Journalling::Off;
        }
        if matches!(pass, Pass::Warm) && self.is_worth_it(claim) && self.permits.is_empty() {
            self.permits = try_permits(claim, movers).unwrap_or_default();
        }
        match pass {
            _ if self.permits.is_empty() => Journalling::Off,
            Pass::Final { .. } => Journalling::Spend,
            _ => Journalling::Keep,
        }
    }

    pub fn learn(&mut self, claim: &Claim, movers: &Movers, pass: &Pass, report: &PassReport) {
        self.files = report.progress.files_done;
        // For the schedule's next run, which will not know how many files there are.
        if claim.keeps_its_movers() && self.is_worth_it(claim) && self.permits.is_empty() {
            self.permits = try_permits(claim, movers).unwrap_or_default();
        }
        let Some(cause) = report.walked_because.as_ref().filter(|_| matches!(pass, Pass::Final { .. }))
        else {
            return;
        };
        let cause = match &self.remote_writer {
            Some(pod) => format!("pod {pod} had it on another node"),
            None if self.permits.is_empty() => "it had no journal; see mover.journals_per_node".to_owned(),
            None => cause.clone(),
        };
        self.note =
            self.is_worth_it(claim).then(|| format!("the final pass looked at every file, because {cause}"));
    }

    pub fn is_worth_it(&self, claim: &Claim) -> bool {
        !claim.is_block() && self.files >= claim.run.config().mover.journal_from_files
    }
}

/// No pass waits for these.
fn try_permits(Claim { run, .. }: &Claim, movers: &Movers) -> Option<Vec<Permit>> {
    let take = |(cluster, pod): (&str, &Object)| {
        let pool =
            run.clusters.settings.pools.journals.of(&format!("{cluster} {}", pod.text("/spec/nodeName")));
        pool.share(&run.migration.uid).acquire().now_or_never()
    };
    let ends = [(&movers.sender, &movers.senders_pod), (&movers.receiver, &movers.receivers_pod)];
    ends.into_iter().map(|(mover, pod)| take((mover.cluster.server(), pod))).collect()
}

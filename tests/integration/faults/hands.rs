//! What a person does while a cutover is under way.

use fastrand::Rng;

use crate::lab::*;

#[derive(Clone, Copy, Debug)]
pub enum Hand {
    ActivateSource,
    ActivateDestination,
    /// A workload that the cutover may not have seen.
    Deploy,
    /// As replacing the Migration does.
    DropDecision,
    Cancel,
}

impl Hand {
    pub fn choose(random: &mut Rng) -> Self {
        use Hand::*;
        random.choice([ActivateSource, ActivateDestination, Deploy, DropDecision, Cancel]).unwrap()
    }

    /// A refusal is as good as a success: what counts is where the application runs afterwards.
    pub fn play(self, scene: &Scene, run: &str) {
        let activate = |flags: &str| drop(drover(&format!("activate -n {} {flags}", scene.name)));
        match self {
            Self::ActivateSource => activate("--source-context dst"),
            Self::ActivateDestination => activate("--context dst --source-context src"),
            Self::Deploy => drop(scene.src.create("Deployment", "new", workload(1, pod("new")))),
            Self::DropDecision => {
                drop(scene.src.patch("Migration", run, json!({"metadata": {"annotations": null}})))
            }
            Self::Cancel => {
                drop(scene.src.patch("Migration", run, annotated(json!({}), "drover.io/cancel", "a hand")))
            }
        }
    }
}

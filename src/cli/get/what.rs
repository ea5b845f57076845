//! The kinds that `drover get` and `drover describe` take.

use crate::api::Kind;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum What {
    #[value(alias = "migration")]
    Migrations,
    #[value(aliases = ["plan", "migrationplan", "migrationplans"])]
    Plans,
    #[value(aliases = ["schedule", "migrationschedule", "migrationschedules"])]
    Schedules,
    #[value(alias = "action")]
    Actions,
    #[value(aliases = ["pair", "clusterpair", "clusterpairs"])]
    Pairs,
    #[value(alias = "bridge")]
    Bridges,
    #[value(aliases = ["appwrapper", "aw"])]
    Appwrappers,
}

impl What {
    pub fn kind(self) -> Kind {
        match self {
            Self::Migrations => Kind::MIGRATION,
            Self::Plans => Kind::PLAN,
            Self::Schedules => Kind::SCHEDULE,
            Self::Actions => Kind::ACTION,
            Self::Pairs => Kind::CLUSTER_PAIR,
            Self::Bridges => Kind::CONFIG_MAP,
            Self::Appwrappers => Kind::APP_WRAPPER,
        }
    }
}

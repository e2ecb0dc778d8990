//! The faults and situations that a seed can expose a roll to. The search uses them to measure its
//! coverage. A fault is counted when it happens, not when the seed chooses it.

macro_rules! dimensions {
    ($($name:ident),* $(,)?) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Dimension {
            $($name,)*
        }

        impl Dimension {
            pub const ALL: &[Self] = &[$(Self::$name,)*];
        }
    };
}

dimensions! {
    // Processes.
    Crash, TornRecord, Freeze, FreezePastTheLease, ClockSkew,
    TakeOverFromLiveDriver, AbortByPartner, PauseByPartner,
    // The network.
    RefusedCall, LostReply, SlowCall, CallPastItsDeadline, RequestNotSent, LateWrite,
    WriteAfterItsCallEnded, TrailingRead, SilentWatch, BrokenWatch, BackendOutage,
    // Other people and controllers.
    ScaleOut, ScaleIn, ScalingDuringOurCall, MachineLost, ControlPlaneMemberLost, NodeNotReady,
    PowerOff, StrayPod, Disruption,
    // The fleet.
    NoTargetSize, StaticPool, EksUpdate, Handover, LargeGroup, Pool, FlexibleSet, WarmPool, ProtectedMachine, UntaggedControlPlane, StartupTaint,
    RespelledProviderId, ForeignProviderId, MissingProviderId, UnmatchableNode,
    // Settings.
    Window, ClosedWindow, Force, CloudOnly, SecondApproval, Soak, Steering, KeepServing, CommandRunAgain, NodeRequest, ScheduledPause,
    ZeroBudget,
}

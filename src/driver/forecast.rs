//! Computes a forecast in the background, and turns remedy flags into offers.

use std::{collections::BTreeMap, sync::Arc};

use futures::{StreamExt, stream};

use super::{
    Refusal,
    snapshot::RequestForecast,
    state::{Input, RollProcess},
};
use crate::roll::{
    DriverSettings, Forecast, ForecastInputs, Grants, NodeRequest, Offer, Selection,
};

/// How many groups' quotas are read at once.
const CONCURRENT_READS: usize = 4;

impl RollProcess {
    pub(super) fn remedy_flags(&self) -> Result<Vec<Offer>, Refusal> {
        let Some(fleet) = &self.world.fleet else { return Ok(Vec::new()) };
        let offer = |remedy_flag| {
            Offer::for_flag(remedy_flag, fleet, &self.world.cluster, &self.setup.driver_settings)
        };
        self.setup
            .remedy_flags
            .iter()
            .map(offer)
            .collect::<Result<_, _>>()
            .map_err(Refusal::RemedyFlag)
    }

    /// Changes the setting for the next roll, and replaces the forecast that was made without it.
    pub(super) fn set_keep_serving(&mut self, on: bool) {
        self.setup.driver_settings.options.keep_serving = Some(on);
        (self.screen.forecast, self.screen.is_forecast_outdated) = (None, true);
        self.begin_forecast();
    }

    pub(super) fn forecast_made(&mut self, forecast: Arc<Forecast>) {
        self.screen.is_forecasting = false;
        match self.screen.is_forecast_outdated {
            true => self.begin_forecast(),
            false => self.screen.forecast = Some(forecast),
        }
    }

    pub(super) fn begin_forecast(&mut self) {
        if self.world.fleet.is_none() || self.screen.is_forecasting {
            return;
        }
        self.screen.is_forecast_outdated = false;
        let (selection, driver_settings, mut grants) = match (self.unfinished(), self.preview()) {
            (Some(roll), _) => {
                let own = DriverSettings {
                    options: self.setup.driver_settings.options.clone().or(roll.options()),
                    ..roll.driver_settings.clone()
                };
                (roll.rest(), own, roll.grants.clone())
            }
            (None, preview) => {
                let selection = preview.and_then(Result::ok).map(|preview| preview.selection);
                (
                    selection.unwrap_or_else(Selection::default),
                    self.setup.driver_settings.clone(),
                    Grants::default(),
                )
            }
        };
        match self.remedy_flags() {
            Ok(offers) => offers.iter().for_each(|offer| grants.add(&offer.remedy)),
            Err(_) if self.has_driven => {}
            Err(refusal) => return self.refusal = Some(refusal),
        }
        self.screen.is_forecasting = true;
        let has_started = self.unfinished().is_some();
        self.spawn_forecast(selection, driver_settings, grants, has_started, Input::ForecastMade);
    }

    pub(super) fn begin_request_forecast(&mut self, request: &NodeRequest) {
        let id = request.id;
        match self.select_for(request).and_then(|selection| Ok((selection, self.remedy_flags()?))) {
            Ok((selection, offers)) => {
                let mut grants =
                    self.unfinished().map(|roll| roll.grants.clone()).unwrap_or_default();
                offers.iter().for_each(|offer| grants.add(&offer.remedy));
                let made = move |forecast| Input::RequestForecastMade(id, forecast);
                self.spawn_forecast(
                    selection,
                    self.settings_for(request),
                    grants,
                    self.unfinished().is_some(),
                    made,
                );
            }
            Err(refusal) => {
                self.screen.request_forecast =
                    Some(RequestForecast { request: id, result: Err(refusal) })
            }
        }
    }

    fn spawn_forecast(
        &mut self,
        selection: Selection,
        driver_settings: DriverSettings,
        grants: Grants,
        has_started: bool,
        made: impl FnOnce(Arc<Forecast>) -> Input + Send + 'static,
    ) {
        let writes = self.setup.optional_writes(grants.keeps_serving(&driver_settings.options));
        let mut known = ForecastInputs {
            timings: selection.timings.clone(),
            criteria: self
                .unfinished()
                .map_or(&self.setup.scope, |roll| &roll.scope)
                .criteria
                .clone(),
            fleet: self.world.fleet.clone().unwrap_or_default(),
            cluster: self.world.cluster.clone(),
            quotas: BTreeMap::new(),
            access: Ok(()),
            unusable_hooks: self.setup.hooks.unusable_hooks(),
            lists_pods: !self.setup.attended || selection.machines().count() == 1,
            has_started,
            now: self.setup.clock.now(),
            selection,
            driver_settings,
            grants,
        };
        let (backends, cluster, inputs) =
            (self.setup.backends.clone(), self.setup.cluster.clone(), self.channels.inputs.clone());
        self.tasks.work.spawn(async move {
            let groups = known
                .selection
                .groups
                .iter()
                .filter_map(|part| known.fleet.group(&part.growing().id));
            let reads: Vec<_> =
                groups
                    .filter_map(|group| Some((group, backends.get(group.backend).ok()?)))
                    .map(|(group, backend)| async move {
                        (group.id.clone(), backend.quotas(group).await)
                    })
                    .collect();
            known.quotas = stream::iter(reads).buffered(CONCURRENT_READS).collect().await;
            if let Some(cluster) = cluster.filter(|_| !known.selection.groups.is_empty()) {
                known.access = cluster.check_access(writes).await;
            }
            match tokio::task::spawn_blocking(move || Forecast::make(&known)).await {
                Ok(forecast) => drop(inputs.send(made(Arc::new(forecast)))),
                Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
                Err(_) => {}
            }
        });
    }
}

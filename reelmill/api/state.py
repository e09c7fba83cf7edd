"""What all requests of one API process share."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor

from reelmill.api.address_policy import AddressPolicy
from reelmill.api.auth import Authenticator
from reelmill.api.settings import ApiSettings
from reelmill.tasks.ledger.fleet import Fleet
from reelmill.tasks.service import JobService
from reelmill.tasks.settings import Settings


class AppState:
    def __init__(self, settings: Settings, api_settings: ApiSettings) -> None:
        self.settings = settings
        self.api_settings = api_settings
        self.service = JobService.open(settings)  # sees every tenant's jobs
        self.fleet = Fleet(self.service.ledger)
        self.authenticator = Authenticator(api_settings)
        self.address_policy = AddressPolicy(settings, api_settings)
        # Separate pools, so that slow uploads or a slow store cannot starve the calls to Redis.
        self.redis_pool = ThreadPoolExecutor(32, "ledger")
        self.store_pool = ThreadPoolExecutor(32, "store")
        self.upload_pool = ThreadPoolExecutor(api_settings.api_max_uploads, "upload")

    def close(self) -> None:
        for pool in (self.redis_pool, self.store_pool, self.upload_pool):
            pool.shutdown(wait=False, cancel_futures=True)
        self.service.ledger.redis.connection_pool.disconnect()

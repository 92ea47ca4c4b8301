"""`serve --check`: finds the errors that starting the service would report, without changing anything."""

from contextlib import AsyncExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory

from stream.core.errors import StreamError
from stream.service.api.access_control import AccessControl
from stream.service.config import ServiceConfig
from stream.service.runners import ConnectorMetrics, create_runners
from stream.service.service import Service
from stream.service.state.stream_state import StreamState, create_engine
from stream.service.storage import Database, log, open_read_transaction
from stream.service.storage.database import STORE_FILENAME
from stream.service.storage.options import StreamOptions


async def check_config(config: ServiceConfig) -> list[str]:
    """Return one message for each error. No source is read, and the store may be in use."""
    AccessControl(config)
    errors = [*config.stream_errors.values(), *await _check_connectors(config)]
    return errors + _check_stored_streams(config) if (config.data / STORE_FILENAME).exists() else errors


async def _check_connectors(config: ServiceConfig) -> list[str]:
    """Create each stream and its runners on a temporary store, without starting the runners."""
    errors = []
    with TemporaryDirectory() as directory, closing(Database(Path(directory))) as database:
        service = Service(config, database)
        metrics = ConnectorMetrics(service)
        for name, stream_config in config.streams.items():
            try:
                await service.create_stream(name, stream_config.spec)
            except StreamError as error:
                errors.append(f"streams.{name}: {error}")
                continue
            try:
                async with AsyncExitStack() as stack:
                    create_runners(
                        service, name, stream_config, metrics, stack, Path(directory, "dead-letters")
                    )
            except StreamError as error:
                errors.append(str(error))
        await service.stop()
    return errors


def _check_stored_streams(config: ServiceConfig) -> list[str]:
    """Check that each stored state can take its newly declared options."""
    errors = []
    with open_read_transaction(config.data) as connection:
        for name, (stream_id, values) in log.list_streams(connection).items():
            try:
                options, rule_errors = StreamOptions.from_stored(values)
                if name not in config.streams:
                    errors += [f"streams.{name}: {error}" for error in rule_errors]
                elif not options.is_equivalent(
                    declared := config.streams[name].spec.inherit_counter(options)
                ):
                    state = StreamState(options, config.limits.history)
                    state.recover(connection, stream_id)
                    create_engine(declared).restore(state.engine.serialize())
            except StreamError as error:
                errors.append(f"streams.{name}: {error}")
    return errors

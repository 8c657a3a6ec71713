import { type ServerConfig, suppliesKeys } from '../../base/config/server-config.js'
import type { Clock } from '../../base/core/clock.js'
import type { Logger } from '../../base/core/logger.js'
import type { Access } from './access.js'
import { GeneratedKeys } from './generated-keys.js'
import { SuppliedKeys } from './supplied-keys.js'

/** The keys that the config calls for. Undefined while tokens are off. Nothing is written yet. */
export async function chooseAccess(
  config: ServerConfig,
  clock: Clock,
  logger: Logger,
): Promise<Access | undefined> {
  if (config.disable_token_authorization) return undefined
  if (suppliesKeys(config)) return SuppliedKeys.open(config, clock, logger)
  return new GeneratedKeys(process.cwd(), config.token_expiration_min * 60_000, clock, logger)
}

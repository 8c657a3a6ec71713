import { loadCertificate } from '../access/certificate.js'
import { chooseAccess } from '../access/choose-access.js'
import { type ServerConfig, suppliesKeys, usesHttps } from '../config/server-config.js'
import { systemClock } from '../core/clock.js'
import { explain } from '../core/errors.js'
import { keyFileName } from '../formats/key-file-names.js'
import type { Finding } from './finding.js'
import { obstacleToWriting } from './folders.js'
import { quietLogger } from './quiet-logger.js'

export async function checkTokens(config: ServerConfig): Promise<Finding> {
  const topic = 'tokens'
  if (config.disable_token_authorization) return { status: 'ok', topic, text: 'Off.' }
  if (suppliesKeys(config)) {
    return chooseAccess(config, systemClock, quietLogger).then(
      () => ({ status: 'ok', topic, text: 'On, with the supplied keys.' }),
      (error: unknown) => ({ status: 'fail', topic, text: explain(error) }),
    )
  }
  const obstacle = obstacleToWriting(process.cwd())
  if (obstacle === undefined)
    return { status: 'ok', topic, text: `On; the keys go to ${keyFileName()}.` }
  const text = `Cannot write ${keyFileName()}: ${obstacle}. Start in a writable folder, supply keys, or use --disable-token-auth.`
  return { status: 'fail', topic, text }
}

export async function checkCertificate(config: ServerConfig): Promise<Finding[]> {
  if (!usesHttps(config)) return []
  const topic = 'https'
  let finding: Finding = { status: 'ok', topic, text: 'The key and the certificate are in order.' }
  const warn = (text: unknown): void => {
    finding = { status: 'warn', topic, text: String(text) }
  }
  try {
    await loadCertificate(config, systemClock, { ...quietLogger, warn })
    return [finding]
  } catch (error) {
    return [{ status: 'fail', topic, text: explain(error) }]
  }
}

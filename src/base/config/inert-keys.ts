import { didYouMean } from '../formats/suggest.js'
import { serverKeys } from './server-keys.js'
import type { Note } from './values.js'

const jvmKeys = [
  'async_logging',
  'io_ratio',
  'log_config',
  'model_server_home',
  'netty_client_threads',
  'number_of_netty_threads',
  'plugins_path',
  'prefer_direct_buffer',
  'use_native_io',
  'vmargs',
]

const pytorchKeys = ['cpp_log_config', 'cpu_launcher_args', 'debug', 'initial_distribution_port']

/** TorchServe adds the first two to its snapshots. KServe's sample configs have the third. */
const unreadKeys = ['tsConfigFile', 'version', 'NUM_WORKERS']

/** Each with the value, if any, that asks for what the server does anyway. */
const unsupportedKeys: Readonly<Record<string, string | undefined>> = {
  cpu_launcher_enable: 'false',
  metrics_format: 'prometheus',
}

export const knownKeys: readonly string[] = [
  ...Object.keys(serverKeys),
  ...jvmKeys,
  ...pytorchKeys,
  ...Object.keys(unsupportedKeys),
]

/** What to say of a key that has no effect. The value is never repeated: it may be a secret. */
export function noteOnInertKey(key: string, value: string, origin: string): Note | undefined {
  const info = (text: string): Note => ({ level: 'info', message: `${origin}: ${text}` })
  if (/^-[XD]/.test(key)) return info('this line is for the JVM, and is not needed.')
  if (jvmKeys.includes(key)) return info(`${key} is for the JVM, and is not needed.`)
  if (pytorchKeys.includes(key))
    return info(`${key} is for TorchServe's own workers, and is not needed.`)
  if (unreadKeys.includes(key))
    return info(`${key} is not needed; it sets nothing in TorchServe either.`)
  if (!Object.hasOwn(unsupportedKeys, key)) {
    const hint = didYouMean(key, knownKeys)
    // A list of secrets that lacks its backslash leaves one on a line of its own.
    const isStray = hint === '' && /^=*$/.test(value) && key.length >= 16
    const problem = isStray
      ? 'this line sets nothing. To continue the one above, end that with a backslash.'
      : `${key} is not a known key.${hint}`
    return { level: 'warn', message: `${origin}: ${problem}` }
  }
  if (value === '' || value.toLowerCase() === unsupportedKeys[key]) return undefined
  return { level: 'warn', message: `${origin}: ${key} has no effect in this version.` }
}

import { redactUrlsIn } from '../formats/redact.js'
import type { Entry } from './entries.js'
import { type ServerValues, secretKeys } from './server-keys.js'

type Blacklist = Pick<ServerValues, 'blacklist_env_vars'>

/** An entry as it may be printed. */
export function withoutSecrets(entry: Entry): Entry {
  const { key, value } = entry
  if (secretKeys.includes(key)) return { ...entry, value: '(hidden)' }
  if (!key.startsWith('load_') && key !== 'otlp_endpoint') return entry
  return { ...entry, value: value.split(',').map(redactUrlsIn).join(',') }
}

/** The variables that handlers do not get: those that the operator lists, and those with our secrets. */
export function hiddenVariables(config: Blacklist, env: NodeJS.ProcessEnv): string[] {
  const own = secretKeys.map((key) => `TS_${key.toUpperCase()}`)
  return Object.keys(env).filter(
    (name) => own.includes(name) || config.blacklist_env_vars?.test(name),
  )
}

export function handlersEnvironment(config: Blacklist, env: NodeJS.ProcessEnv): NodeJS.ProcessEnv {
  const hidden = hiddenVariables(config, env)
  return Object.fromEntries(Object.entries(env).filter(([name]) => !hidden.includes(name)))
}

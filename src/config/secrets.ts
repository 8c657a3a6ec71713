import type { ServerValues } from './server-keys.js'

/** The keys whose values are never printed. */
export const secretKeys: readonly string[] = ['inference_keys', 'management_keys', 'keystore_pass']

/** The variables that handlers do not get: those that the operator lists, and those with our secrets. */
export function hiddenVariables(
  config: Pick<ServerValues, 'blacklist_env_vars'>,
  env: NodeJS.ProcessEnv,
): string[] {
  const own = secretKeys.map((key) => `TS_${key.toUpperCase()}`)
  return Object.keys(env).filter(
    (name) => own.includes(name) || config.blacklist_env_vars?.test(name),
  )
}

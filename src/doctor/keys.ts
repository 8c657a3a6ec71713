import type { GivenKey, ServerConfig } from '../config/server-config.js'
import { isServerKey } from '../config/server-keys.js'
import type { Finding } from './finding.js'

const topic = 'config'

/** What becomes of each key that was given. The config's notes cover those with no effect. */
export function describeConfig(config: ServerConfig): Finding[] {
  const { file, given, notes } = config
  const origin = file === undefined ? 'No config file is in use' : `Read ${file}`
  return [
    { status: 'ok', topic, text: `${origin}. "ortserve config" prints every setting.` },
    ...notes.map(
      ({ level, message }): Finding => ({
        status: level === 'warn' ? 'warn' : 'ok',
        topic,
        text: message,
      }),
    ),
    ...given
      .filter(({ isNoted }) => !isNoted)
      .map((key): Finding => ({ status: 'ok', topic, text: describeKey(key, config) })),
  ]
}

function describeKey({ key, origin, isBlank }: GivenKey, { entries }: ServerConfig): string {
  const subject = `${origin}: ${key}`
  if (!isServerKey(key)) return `${subject} is not needed.`
  if (isBlank) return `${subject} is blank, so it sets nothing.`
  const winner = entries.find((entry) => entry.key === key)
  return winner === undefined || winner.origin === origin
    ? `${subject} applies.`
    : `${subject} has no effect, because it is also set by ${winner.origin}.`
}

import { writeSync } from 'node:fs'
import { lifelineDescriptor, type VitalSign } from '../wire/vital-signs.js'

export function tellServer(sign: VitalSign): void {
  try {
    writeSync(lifelineDescriptor, `${JSON.stringify(sign)}\n`)
  } catch {
    // The server is gone, or is too busy to read; neither changes what happens next.
  }
}

/** Ends this process and those that its handler started, from any thread and in any state. */
export function endProcess(sign?: VitalSign): void {
  if (sign !== undefined) tellServer(sign)
  process.kill(process.platform === 'win32' ? process.pid : -process.pid, 'SIGKILL')
}

import { once } from 'node:events'
import { createServer, type Server } from 'node:net'
import { type Address, formatAddress, isSameAddress } from '../config/address.js'
import type { ServerConfig } from '../config/server-config.js'
import { messageOf, systemCodeOf } from '../core/errors.js'
import type { Finding } from './finding.js'

/** Binds the ports together, as the server does, so that they can also clash with each other. */
export async function checkPorts(config: ServerConfig): Promise<Finding[]> {
  const findings: Finding[] = []
  const bound: { readonly address: Address; readonly server: Server }[] = []
  for (const topic of ['inference', 'management', 'metrics'] as const) {
    if (topic === 'metrics' && !config.enable_metrics_api) {
      findings.push({ status: 'absent', topic, text: 'Off, by enable_metrics_api=false.' })
      continue
    }
    const address = config[`${topic}_address`]
    const shown = formatAddress(address)
    try {
      if (!bound.some((other) => isSameAddress(other.address, address))) {
        const server = createServer((socket) => socket.destroy()).listen({ ...address })
        await once(server, 'listening')
        bound.push({ address, server })
      }
      findings.push({ status: 'ok', topic, text: `${shown} is free.` })
    } catch (error) {
      const problem =
        systemCodeOf(error) === 'EADDRINUSE'
          ? `${shown} is in use. Stop the program that has it, or change ${topic}_address.`
          : `Cannot listen on ${shown} (${messageOf(error)}). Change ${topic}_address.`
      findings.push({ status: 'fail', topic, text: problem })
    }
  }
  await Promise.all(bound.map(({ server }) => once(server.close(), 'close')))
  return findings
}

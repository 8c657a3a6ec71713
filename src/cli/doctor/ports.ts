import { once } from 'node:events'
import { createServer, type Server } from 'node:net'
import { type Address, formatAddress, isSameAddress } from '../../base/config/address.js'
import type { ServerConfig } from '../../base/config/server-config.js'
import { messageOf, systemCodeOf } from '../../base/core/errors.js'
import { absent, type Finding, fail, ok, warn } from './finding.js'

interface Port {
  readonly topic: string
  readonly address: Address
  readonly shown: string
  /** The keys that move it. */
  readonly keys: readonly string[]
  /** The server would go on without it. */
  readonly isOptional: boolean
}

/** Binds the ports together, as the server does, so that they can also clash with each other. */
export async function checkPorts(config: ServerConfig): Promise<Finding[]> {
  const findings: Finding[] = []
  const servers: Server[] = []
  for (const ports of [httpPorts(config), grpcPorts(config)]) {
    // APIs of one protocol may share an address.
    const bound: Address[] = []
    for (const port of ports) {
      const { topic, address, shown } = port
      try {
        if (!bound.some((other) => isSameAddress(other, address))) {
          const server = createServer((socket) => socket.destroy()).listen({ ...address })
          await once(server, 'listening')
          servers.push(server)
          bound.push(address)
        }
        findings.push(ok(topic, `${shown} is free.`))
      } catch (error) {
        findings.push(describeFailure(port, error))
      }
    }
  }
  await Promise.all(servers.map((server) => once(server.close(), 'close')))
  for (const topic of ['metrics', 'grpc'] as const) {
    if (config[`enable_${topic}_api`]) continue
    findings.push(absent(topic, `Off, by enable_${topic}_api=false.`))
  }
  return findings
}

function httpPorts(config: ServerConfig): Port[] {
  return (['inference', 'management', 'metrics'] as const)
    .filter((api) => api !== 'metrics' || config.enable_metrics_api)
    .map((topic) => {
      const key = `${topic}_address` as const
      const address = config[key]
      return { topic, address, shown: formatAddress(address), keys: [key], isOptional: false }
    })
}

function grpcPorts(config: ServerConfig): Port[] {
  if (!config.enable_grpc_api) return []
  return (['inference', 'management'] as const).map((api) => {
    const keys = [`grpc_${api}_port`, `grpc_${api}_address`] as const
    const [port, host] = [config[keys[0]], config[keys[1]]]
    const isChosen = config.entries.some(
      ({ key, origin }) => keys.some((it) => it === key) && origin !== 'default',
    )
    return {
      topic: 'grpc',
      address: { host: host.replace(/^\[(.*)\]$/, '$1'), port },
      shown: `${host}:${port} (${api})`,
      keys,
      isOptional: !isChosen,
    }
  })
}

function describeFailure({ topic, shown, keys, isOptional }: Port, error: unknown): Finding {
  const problem =
    systemCodeOf(error) === 'EADDRINUSE'
      ? `${shown} is in use. Stop the program that has it, or change ${keys[0]}.`
      : `Cannot listen on ${shown} (${messageOf(error)}). Change ${keys.join(' or ')}.`
  if (!isOptional) return fail(topic, problem)
  return warn(topic, `${problem} The server would start without that API.`)
}

import { once } from 'node:events'
import type { ListenOptions, Server } from 'node:net'
import type { Logger } from '../../base/core/logger.js'

/** TCP probes keep a balancer from forgetting a connection that is waiting for a long answer. */
export const probeAfterMs = 30_000

/** For HTTP and gRPC. Rejects with the system's error. */
export async function listenOn(
  server: Server,
  address: ListenOptions,
  logger: Logger,
): Promise<void> {
  // The name may stand for ::1 first, and most clients try 127.0.0.1.
  const host = address.host === 'localhost' ? '127.0.0.1' : address.host
  await once(server.listen({ ...address, host, backlog: 4096 }), 'listening')
  // Such as running out of descriptors. Unheard, it would end the server.
  server.on('error', ({ message }) => logger.error(`Cannot accept a connection: ${message}`))
}

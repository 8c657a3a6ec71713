import { isRecord } from '../../core/records.js'
import { type Endpoint, readUpTo } from '../endpoint.js'

/** What a SageMaker container says that it takes. */
export interface ExecutionParameters {
  readonly concurrency?: number | undefined
  readonly takesGroups?: boolean | undefined
  readonly payloadBytes?: number | undefined
}

const timeoutMs = 10_000
/** As for the flag. Each takes a connection, and memory. */
const mostConcurrency = 1000

/** The route is optional, so a failure means no wishes. A server's trouble shows in the first call. */
export async function askExecutionParameters(endpoint: Endpoint): Promise<ExecutionParameters> {
  const { pathname } = endpoint.url
  const path = pathname.replace(/\/invocations\/?$/, '/execution-parameters')
  if (path === pathname) return {}
  try {
    const response = await endpoint.get(path, timeoutMs)
    const said: unknown = JSON.parse((await readUpTo(response, 65_536)).toString())
    if (response.statusCode !== 200 || !isRecord(said)) return {}
    const megabytes = positive(said.MaxPayloadInMB)
    return {
      concurrency: positive(
        Math.min(Math.floor(Number(said.MaxConcurrentTransforms)), mostConcurrency),
      ),
      takesGroups: /^multi_?record$/i.test(String(said.BatchStrategy)),
      payloadBytes: megabytes && megabytes * 1_000_000,
    }
  } catch {
    return {}
  }
}

function positive(value: unknown): number | undefined {
  return Number(value) > 0 ? Number(value) : undefined
}

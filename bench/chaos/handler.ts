// Copied into each model's folder, so it imports only types and Node's own modules.
import { existsSync } from 'node:fs'
import { setTimeout as delay } from 'node:timers/promises'
import type { Handler } from '../../src/index.js'

export type Poison = 'exit' | 'throw' | 'spin' | 'divide'

/** A padded request waits while the server's folder has this file. */
export const holdFile = 'hold'

const minInt64 = -(2n ** 63n)

function divide(x: bigint, by: bigint) {
  return {
    x: { type: 'int64', data: BigInt64Array.of(x), dims: [1, 1] },
    by: { type: 'int64', data: BigInt64Array.of(by), dims: [1, 1] },
  } as const
}

export default {
  declare: () => ({ samples: [divide(6n, 1n), divide(8n, 2n)] }),
  async preprocess({ body: { id, poison, pad } }) {
    while (pad !== undefined && existsSync(holdFile)) await delay(20)
    if (poison === 'exit') process.exit(1)
    while (poison === 'spin');
    if (poison === 'throw') {
      return new Promise(() =>
        setTimeout(() => {
          throw new Error('poisoned')
        }),
      )
    }
    return poison === 'divide' ? divide(minInt64, -1n) : divide(BigInt(id), 1n)
  },
  // The nonce tells a stored result from one that was computed again.
  postprocess: ({ y }, _, { modelName }) => ({
    [modelName]: Number(y?.data[0]),
    nonce: Math.random(),
  }),
} satisfies Handler<{ id: number; poison?: Poison; pad?: string }>

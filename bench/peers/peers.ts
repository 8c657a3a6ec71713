import { bentoml } from './bentoml/peer.js'
import { infinity } from './infinity/peer.js'
import { litserve } from './litserve/peer.js'
import { mosec } from './mosec/peer.js'
import { openvino } from './openvino/peer.js'
import { ray } from './ray/peer.js'
import type { ServerAdapter } from './server-adapter.js'
import { torchserve } from './torchserve/peer.js'
import { triton } from './triton/peer.js'

/** Those that serve any model. */
export const peers: readonly ServerAdapter[] = [torchserve, triton, mosec, litserve, ray, bentoml]

const precisions = ['float32', 'bf16', 'int8'] as const

/** Those that take part only with real models, at each precision. */
export const imagePeers: readonly ServerAdapter[] = precisions.map(openvino)
export const textPeers: readonly ServerAdapter[] = [...imagePeers, ...precisions.map(infinity)]

export const allPeers: readonly ServerAdapter[] = [...peers, ...textPeers]

export function isFloat32({ reducedPrecision }: ServerAdapter): boolean {
  return reducedPrecision === undefined
}

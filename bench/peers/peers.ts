import { bentoml } from './bentoml/peer.js'
import { litserve } from './litserve/peer.js'
import { mosec } from './mosec/peer.js'
import { ray } from './ray/peer.js'
import type { ServerAdapter } from './server-adapter.js'
import { torchserve } from './torchserve/peer.js'
import { triton } from './triton/peer.js'

export const peers: readonly ServerAdapter[] = [torchserve, triton, mosec, litserve, ray, bentoml]

import { bentoml } from './bentoml/peer.js'
import type { Contender } from './contender.js'
import { litserve } from './litserve/peer.js'
import { mosec } from './mosec/peer.js'
import { ray } from './ray/peer.js'
import { torchserve } from './torchserve/peer.js'
import { triton } from './triton/peer.js'

export const peers: readonly Contender[] = [torchserve, triton, mosec, litserve, ray, bentoml]

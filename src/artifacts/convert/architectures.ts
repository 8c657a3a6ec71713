// Which architectures have their graph built here, with no Python.
import { isRecord } from '../../base/core/collections.js'
import { messageOf, ServeError } from '../../base/core/errors.js'
import { bert, distilbert, mpnet, roberta, xlmRoberta } from './families/bert.js'
import { bart, detr, whisper } from './families/encoder-decoder.js'
import { llama } from './families/llama.js'
import { resnet, timm } from './families/resnet.js'
import { dinov2, vit } from './families/vit.js'
import type { Build, Config, Family } from './family.js'

/** Names what is cached. Raise it when a change here makes another graph of the same model. */
export const builderVersion = 1

/** By `model_type`. A new family is listed here, and in docs/hub-models.md. */
const families = new Map<unknown, Family>(
  Object.entries({
    bert,
    roberta,
    'xlm-roberta': xlmRoberta,
    camembert: xlmRoberta,
    distilbert,
    mpnet,
    bart,
    vit,
    dinov2,
    resnet,
    detr,
    whisper,
    llama,
    mistral: llama,
    ministral: llama,
    qwen2: llama,
    qwen3: llama,
    smollm3: llama,
  }),
)

export interface Plan {
  /** What the name of the model's class ends in, such as `ForTokenClassification`. */
  readonly head: string
  readonly prefix: string
  readonly build: Build
}

/** Undefined for an architecture that needs the exporter. Throws on a config that is not understood. */
export function planBuild(config: Config, isHeadless: boolean): Plan | undefined {
  const isTimm = isRecord(config.pretrained_cfg)
  const family = isTimm ? timm : families.get(config.model_type)
  const [name = isTimm ? 'ForImageClassification' : 'Model'] = [config.architectures ?? []].flat()
  const own = /(For[A-Z]\w*|(?<!Head|Heads)Model)$/.exec(String(name))?.[0]
  const head = isHeadless ? 'Model' : own
  try {
    if (head === undefined || !family?.heads.includes(head) || family.covers?.(config) === false)
      return undefined
    return { head, prefix: family.prefix, build: family.plan(config, head) }
  } catch (error) {
    throw new ServeError(
      'INVALID_MODEL',
      messageOf(error).replace(/\.$/, ''),
      'If it changes nothing, give a config.json without it by --extra-files. Otherwise export the model with `optimum-cli export onnx`, and serve the export.',
    )
  }
}

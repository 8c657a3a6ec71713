// ResNet, as transformers has it and as timm does.
import { count, oneOf, oneOrMore } from '../../../base/core/values.js'
import { only } from '../../../base/formats/fields.js'
import { classify } from '../blocks.js'
import type { GraphBuilder } from '../builder.js'
import { type Config, type Family, readConfig } from '../family.js'

/** A convolution's name, and its batch norm's. */
type Pair = readonly [string, string]

export interface ResNet {
  readonly channels: number
  readonly depths: readonly number[]
  readonly isBottleneck: boolean
  readonly firstStride: number
  /** Which convolution of a block has its stride. */
  readonly strided: number
  readonly stem: Pair
  /** With no `at`, the shortcut's. */
  names(stage: number, block: number, at?: number): Pair
}

interface Features {
  readonly x: string
  readonly width: number
}

/** The batch norm is folded into the weights. */
function convolve(g: GraphBuilder, input: Features, [name, norm]: Pair, stride: number): Features {
  const kernel = g.checkpoint.get(`${name}.weight`, [undefined, input.width, undefined, undefined])
  const [width = 0, , size = 1] = kernel.dims
  const [gain, shift, mean, variance] = ['weight', 'bias', 'running_mean', 'running_var'].map(
    (it) => g.checkpoint.get(`${norm}.${it}`, [width]).read(),
  ) as [Float32Array, Float32Array, Float32Array, Float32Array]
  const scales = gain.map((value, at) => value / Math.sqrt((variance[at] as number) + 1e-5))
  const weights = g.computed(`${name}.weight`, kernel.dims, () => {
    const values = kernel.read()
    const each = values.length / width
    for (let at = 0; at < values.length; at++)
      values[at] = (values[at] as number) * (scales[Math.floor(at / each)] as number)
    return values
  })
  const bias = g.computed(`${name}.bias`, [width], () =>
    shift.map((value, at) => value - (mean[at] as number) * (scales[at] as number)),
  )
  const attributes = {
    kernel_shape: [size, size],
    strides: [stride, stride],
    pads: new Array<number>(4).fill(size >> 1),
  }
  return { x: g.op('Conv', [input.x, weights, bias], attributes), width }
}

/** From the input `pixel_values` to the last stage's feature map. */
export function resnetFeatures(g: GraphBuilder, model: ResNet): Features {
  const relu = ({ x, width }: Features): Features => ({ x: g.op('Relu', [x]), width })
  const pixels = g.input('pixel_values', 'float32', ['batch', model.channels, 'height', 'width'])
  const stem = relu(convolve(g, { x: pixels, width: model.channels }, model.stem, 2))
  const window = { kernel_shape: [3, 3], strides: [2, 2], pads: [1, 1, 1, 1] }
  let input = { ...stem, x: g.op('MaxPool', [stem.x], window) }
  for (const [stage, depth] of model.depths.entries()) {
    for (let block = 0; block < depth; block++) {
      const stride = block > 0 ? 1 : stage > 0 ? 2 : model.firstStride
      let y = input
      for (let at = 0; at < (model.isBottleneck ? 3 : 2); at++) {
        const own = at === model.strided ? stride : 1
        y = convolve(g, at === 0 ? y : relu(y), model.names(stage, block, at), own)
      }
      const isSame = stride === 1 && y.width === input.width
      const shortcut = isSame ? input : convolve(g, input, model.names(stage, block), stride)
      input = relu({ ...y, x: g.op('Add', [y.x, shortcut.x]) })
    }
  }
  return input
}

const timmDepths = new Map<unknown, readonly number[]>([
  ['resnet18', [2, 2, 2, 2]],
  ['resnet34', [3, 4, 6, 3]],
  ['resnet50', [3, 4, 6, 3]],
  ['resnet101', [3, 4, 23, 3]],
  ['resnet152', [3, 8, 36, 3]],
])

/** Undefined for any other of timm's architectures. */
export function timmResNet(architecture: unknown, prefix = ''): ResNet | undefined {
  const depths = timmDepths.get(architecture)
  const isBottleneck = !/18|34/.test(String(architecture))
  return (
    depths && {
      channels: 3,
      depths,
      isBottleneck,
      firstStride: 1,
      strided: Number(isBottleneck),
      stem: [`${prefix}conv1`, `${prefix}bn1`],
      names(stage, block, at) {
        const name = `${prefix}layer${stage + 1}.${block}`
        if (at === undefined) return [`${name}.downsample.0`, `${name}.downsample.1`]
        return [`${name}.conv${at + 1}`, `${name}.bn${at + 1}`]
      },
    }
  )
}

export function readResNet(config: Config, prefix = ''): ResNet {
  const it = readConfig(
    config,
    { num_channels: 3, downsample_in_first_stage: false, downsample_in_bottleneck: false },
    {
      depths: oneOrMore(count),
      layer_type: oneOf('basic', 'bottleneck'),
      hidden_act: only('relu'),
    },
  )
  const isBottleneck = it.layer_type !== 'basic'
  const pair = (name: string): Pair => [
    `${prefix}${name}.convolution`,
    `${prefix}${name}.normalization`,
  ]
  return {
    channels: it.num_channels,
    depths: it.depths ?? [3, 4, 6, 3],
    isBottleneck,
    firstStride: it.downsample_in_first_stage ? 2 : 1,
    strided: Number(isBottleneck && !it.downsample_in_bottleneck),
    stem: pair('embedder.embedder'),
    names: (stage, block, at) =>
      pair(
        `encoder.stages.${stage}.layers.${block}.${at === undefined ? 'shortcut' : `layer.${at}`}`,
      ),
  }
}

function addHead(g: GraphBuilder, model: ResNet, classifier: string | undefined): void {
  const { x, width } = resnetFeatures(g, model)
  const pooled = g.op('GlobalAveragePool', [x])
  if (classifier === undefined) {
    g.output('last_hidden_state', x, ['batch', width, 'rows', 'columns'])
    g.output('pooler_output', pooled, ['batch', width, 1, 1])
  } else classify(g, g.op('Flatten', [pooled]), classifier, width)
}

export const resnet: Family = {
  prefix: 'resnet',
  heads: ['Model', 'ForImageClassification'],
  plan(config, head) {
    const model = readResNet(config)
    return (graph) => addHead(graph(), model, head === 'Model' ? undefined : 'classifier.1')
  },
}

export const timm: Family = {
  prefix: 'timm_model',
  heads: ['Model', 'ForImageClassification'],
  covers({ architecture, model_args, global_pool }) {
    const {
      num_classes,
      in_chans = 3,
      global_pool: pooling = 'avg',
      ...others
    } = { global_pool, ...Object(model_args) }
    return (
      timmDepths.has(architecture) &&
      in_chans === 3 &&
      pooling === 'avg' &&
      Object.keys(others).length === 0
    )
  },
  plan(config, head) {
    readConfig(config, {}, {})
    const model = timmResNet(config.architecture) as ResNet
    return (graph) => addHead(graph(), model, head === 'Model' ? undefined : 'fc')
  },
}

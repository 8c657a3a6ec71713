/**
 * All that the server knows of a built-in handler: `handlers/NAME/description.ts`. The build
 * collects these as JSON, so the main thread never loads a handler's code.
 */
export interface HandlerDescription {
  /** The pipeline tags of the Hugging Face hub that it serves. The first is its own task. */
  readonly tasks: readonly string[]
  /** A regular expression for the classes in a `config.json` that it serves. */
  readonly architectures?: string
  /** The task that Optimum exports a model with, where Optimum's own guess would not do. */
  readonly exportTask?: string
  /** What a request holds. `tensors` are the graph's own inputs, in any of the tensor formats. */
  readonly input: 'tensors' | 'image' | 'audio' | 'text'
  /** It reads `{text, text_pair}`. */
  readonly textPairs?: 'optional' | 'required'
  /** What it reads from the query. A text handler gets all of it, and any other nothing else. */
  readonly queryParameters?: readonly string[]
  /** A list of texts gives one result for each, so a workflow may send them one at a time. */
  readonly splitsLists?: boolean
  /**
   * What a response holds, which decides its type in each protocol. A handler of `generated-text`
   * exports a `Generator`, and any other a `Handler`.
   */
  readonly output: 'tensors' | 'classes' | 'embedding' | 'score' | 'generated-text' | 'json'
  /** The OpenAI route that chooses its model when a request names none. */
  readonly openAiRoute?: OpenAiRoute
  /** TorchServe has a handler of this name, which serves an archive with PyTorch weights. */
  readonly isInTorchServe?: boolean
  /** A request that any of its models accepts. For `tensors`, one is made from the graph instead. */
  readonly sample?: { readonly body: string; readonly contentType?: string }
}

export type OpenAiRoute = 'embeddings' | 'rerank' | 'completions' | 'transcriptions'

export interface BuiltInHandler extends HandlerDescription {
  /** The name of its folder, which manifests and `--handler` use. */
  readonly name: string
}

/** For a model that names no handler. */
export const defaultHandler = 'tensor'

// A prompt or a conversation in, the model's reply out. See docs/generation.md.

import { anything } from '../../src/base/core/values.js'
import { generatorOf } from '../shared/generation/generator.js'
import { textsIn } from '../shared/generation/request.js'
import { encodeText, fitPrompt } from '../shared/generation/token-budget.js'
import { encodeChat } from './chat-format.js'
import { loadChatTemplate } from './chat-template.js'
import { conversationIn } from './conversation.js'
import { readFormatter } from './formatter.js'

export default generatorOf({ formatter: anything }, async ({ modelDir }, { formatter }, model) => {
  const { vocabulary, limits } = model
  const template = formatter === undefined ? await loadChatTemplate(modelDir) : undefined
  const format = template ?? readFormatter(formatter)
  const reader = { words: format.words, clean: (text: string) => vocabulary.asPlainText(text) }
  return {
    settings: { chat_format: format.name },
    async encode(request, parameters, budget) {
      const conversation = request.body && conversationIn(request.body, parameters, reader)
      if (conversation === undefined) {
        return {
          prompts: await Promise.all(
            textsIn(request).map((text) => encodeText(text, budget, model)),
          ),
          isList: Array.isArray(request.input),
          isContinued: !limits.hasEncoder,
        }
      }
      const allowsTruncation = budget.mayTruncate ?? format.dropsMessages === 'always'
      const ids = await fitPrompt(budget, allowsTruncation, (limit, mayTruncate) =>
        encodeChat(conversation, format, vocabulary, { limit, mayTruncate }),
      )
      const continues = conversation.ending === 'continued'
      return {
        prompts: [ids],
        isList: false,
        isContinued: (continues || !format.isChatTemplate) && !limits.hasEncoder,
        trimsStart: !continues && !format.isChatTemplate,
        stopWords: format.stopWords(conversation),
      }
    },
  }
})

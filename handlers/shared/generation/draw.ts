// Draws a token by a race: each gets Gumbel noise, and the highest sum wins. That is an exact draw
// from the softmax. Batching moves logits in their last digits, which changes a race only if its
// two best are that close; a walk along cumulative sums would feel the error of every token.

/** The noise of one candidate: the same for a seed, whatever else is running. */
export class Dice {
  #low: number
  #high: number

  constructor(seed: number, candidate: number) {
    this.#low = mix(seed >>> 0) ^ mix(candidate + 0x51ed270b)
    this.#high = mix(Math.floor(seed / 2 ** 32) ^ mix(candidate ^ 0x2545f491))
  }

  /** The winner among the tokens whose score is `floor` or more. */
  draw(scores: Float32Array, floor: number): number {
    this.#low = mix(this.#low + 0x9e3779b9)
    this.#high = mix(this.#high + this.#low)
    const [low, high] = [this.#low, this.#high]
    let [winner, best] = [-1, -Infinity]
    for (let token = 0; token < scores.length; token++) {
      const score = scores[token] as number
      if (!(score >= floor)) continue
      const bits = mix(mix(token ^ low) + high)
      // The noise is at most this, which spares nearly every token its two logarithms.
      if (score + (Math.clz32(bits) + 1) * Math.LN2 <= best) continue
      const sum = score - Math.log(-Math.log1p(-((bits >>> 0) + 0.5) / 2 ** 32))
      if (sum > best) [winner, best] = [token, sum]
    }
    return winner
  }
}

/** MurmurHash3's finaliser. */
function mix(value: number): number {
  let bits = Math.imul(value ^ (value >>> 16), 0x85ebca6b)
  bits = Math.imul(bits ^ (bits >>> 13), 0xc2b2ae35)
  return bits ^ (bits >>> 16)
}

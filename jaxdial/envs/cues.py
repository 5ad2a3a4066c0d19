"""Everyday phrases that mean the same in every task."""


def _phrases(text: str) -> tuple[str, ...]:
    return tuple(phrase.strip() for phrase in text.split(","))


CUES = {
    "yes": _phrases(
        """yes, y, yeah, yea, yep, yup, sure, right, correct, exactly, indeed, of course, true,
        definitely, absolutely, i do, why not, 是, 是的, 对, 对的, 没错, 有,
        要, 需要"""
    ),
    "no": _phrases("no, n, nope, nah, wrong, incorrect, false, not really, 不, 不对, 否"),
    "not": _phrases(
        """not, without, except, anything but, any but, other than, rather than, instead of, dont,
        doesnt, isnt, never, hate, dislike, avoid, non, nor, neither, 不要, 不是, 不想, 不吃,
        不喜欢, 没有, 除了, 不带"""
    ),
    "beyond": _phrases("under, over, above, below, less than, more than, fewer than, 低于, 高于"),
    "any": _phrases(
        """any, anything, anywhere, whatever, whichever, wherever, either, both, dontcare,
        do not care, dont really care, dont mind, do not mind, doesnt matter, does not matter,
        doesnt really matter, no matter, no preference, not important, isnt important, not fussed,
        not bothered, not picky, not sure, dont know, do not know, dunno, idk, no idea, up to you,
        surprise me, dont need, do not need, no need, not needed, not necessary, skip, 随便, 都行,
        都可以, 无所谓, 不限, 不需要, 不用"""
    ),
    "ok": _phrases(
        """ok, okay, k, good, great, fine, nice, cool, perfect, alright, all right, i see,
        sounds good, looks good, thats good, very good, that will do, ill take it,
        好, 好的, 可以, 行"""
    ),
    "thanks": _phrases("thanks, thank you, thx, ty, cheers, 谢谢, 多谢"),
    "hello": _phrases("hello, hi, hey, good morning, good afternoon, good evening, 你好, 您好"),
    "bye": _phrases(
        """bye, goodbye, good night, see you, quit, exit, stop, thats all, that is all, thats it,
        that will be all, nothing else, nothing more, im done, i am done, have to go, got to go,
        gotta go, must go, need to go, have to leave, need to leave, want to leave, never mind,
        再见, 拜拜, 退出, 我要走了"""
    ),
    "other": _phrases(
        """else, anything else, another, other, others, any other, alternative, different, next,
        not that, not this, dont like that, dont like it, dont like this, more options, 别的, 其他,
        其它, 另一, 换"""
    ),
    "repeat": _phrases("repeat, pardon, say that again, say again, come again, huh, 再说一遍"),
    "help": _phrases("help, options, choices, what do you have, what is there, 有哪些, 有什么"),
    "restart": _phrases("restart, start over, start again, reset, 重新开始"),
    "is it": _phrases(
        """is it, is that, is this, does it, does that, does this, do they, are they, has it,
        have they, 它"""
    ),
    "what": _phrases("what, whats, which, how, when, tell me, give me, 什么, 多少, 吗"),
    "first": _phrases("first, former, 第一"),
    "second": _phrases("second, latter, last, 第二"),
}
POLITE = frozenset(("please", "pls", "just", "maybe", "um", "uh", "well", "then", "吧", "的"))
# Too common to be taken for a value, a part of one or a slip of the keys without further evidence.
ORDINARY = POLITE | frozenset(
    _phrases(
        """a, about, actually, after, again, all, also, am, an, and, are, around, as, ask, at, be,
        been, before, best, better, book, but, by, can, city, could, did, do, does, eat, find, for,
        from, get, give, go, going, got, had, has, have, having, he, her, here, hes, him, his, i,
        id, if, ill, im, in, instead, is, it, its, ive, kind, know, let, lets, like, look, looking,
        make, me, might, more, most, much, my, need, new, none, now, of, on, one, ones, only, or,
        our, out, part, people, place, places, prefer, quite, rather, really, said, say, serve,
        serves, serving, she, shes, should, show, side, so, some, something, somewhere, sorry,
        sort, still, take, tell, than, that, thats, the, their, them, there, these, they, thing,
        think, this, those, time, to, today, too, town, try, up, us, use, very, wait, want, wanted,
        was, we, were, where, while, who, why, will, with, would, you, your, 我, 想, 一, 个, 家, 找,
        在, 有, 了, 吃, 去, 和, 或, 点"""
    )
)

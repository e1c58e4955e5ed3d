
out/checkpoint-1
/stepæ¹ä·ŒŒû%ÕoÉæ¹ä·ŒŒû 